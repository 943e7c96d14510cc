"""This module withdraws a real site that has left. Unlike an administrator, it is never refused."""

from dataclasses import replace
from pathlib import Path

from continual.building import method_of
from faircfl.config.schema import Config
from server_app.store.checkpoints import Checkpoint, Checkpoints
from server_app.withdrawal.unlearning import (
    CannotTakeOut,
    setup_of,
    store_without,
)


def let_leave(config: Config, site: str, node: int) -> None:
    """Make a run's last checkpoint say that a site has left, and take out its part if possible.

    Hold the folder's lock, and open the folder anew afterwards. The next session purges the site.

    Args:
        config: the run's configuration.
        site: the site's name.
        node: the node that has said so, and that gets the receipt.
    """
    checkpoints = Checkpoints(Path(config.output))
    checkpoint = checkpoints.newest()
    if checkpoint is None or site not in checkpoint.federation.members:
        return  # no committed round has counted it
    federation = checkpoint.federation
    federation.members[site].node, federation.members[site].has_left = node, True
    others = (member for name, member in federation.active.items() if name != site)
    if site in federation.active and not any(member.learnt for member in others):
        checkpoint = _without_only_site(config, checkpoint, site)
    elif site in federation.active:
        try:
            store_without(config, checkpoint, [site])
            return
        except CannotTakeOut as refusal:
            federation.dismiss(site, why_part_stays=refusal.reason)
    checkpoints.save(federation.model_dump(mode="json"), checkpoint.server, checkpoint.marks)


def _without_only_site(config: Config, checkpoint: Checkpoint, site: str) -> Checkpoint:
    """Forget all that has been learnt, so that only the newest numbered model holds the site."""
    federation = checkpoint.federation
    assert federation.agreement is not None
    is_in_model = bool(federation.members[site].learnt and federation.models)
    federation.dismiss(site, "no other site has trained" if is_in_model else None)
    federation.agreement.known, federation.unpublished = [], False
    federation.memory, federation.calibrations, federation.contributions = {}, {}, {}
    method, setup = method_of(config), setup_of(config, federation)
    with method.seeded(setup, "initial"):
        return replace(checkpoint, server=method.initial(setup))
