"""This module withdraws sites from a run, in steps that can each be repeated after a kill.

1. The last checkpoint is replaced by one without the sites; see `unlearning`.
2. Its model is published.
3. A simulation with nothing left to learn plays one round, which scores and calibrates the model.
4. The files that still hold the sites' parts are listed, and removed on request. Exports are
   only listed: they are the user's, and may be in use.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from continual.building import method_of
from continual.methods.base import Method
from continual.models.base import Architecture
from faircfl.config.schema import Config
from faircfl.inference.export_folder import exports_before
from faircfl.running.engines import execute
from faircfl.running.runs import config_for_resuming
from server_app.opening import reopen
from server_app.resuming import flower_resume_command, resume_command
from server_app.store.checkpoints import Checkpoint
from server_app.store.data_record import stored_data_record
from server_app.store.migrations.folders import upgrade_format
from server_app.store.models import newest_model, publish
from server_app.store.run_folder import locked
from server_app.store.status_file import status_of, with_log_lengths, write_status
from server_app.store.stored_run import StoredRun, last_status
from server_app.trust.user_code import Code
from server_app.withdrawal.receipts import note_removal, purge_sites
from server_app.withdrawal.remnants import find_remnants
from server_app.withdrawal.unlearning import last_checkpoint, take_out
from strategies.federation_state import FederationState
from strategies.selectors.base import Selector


@dataclass(frozen=True)
class Withdrawn:
    """This is what `withdraw` did.

    Attributes:
        model: the number of the newest model, which is without the sites.
        remnants: the files and folders that held the sites' parts, under a description of each
            kind, such as "older models".
        purged: whether those were removed.
        exports: the run's known exports that still hold those parts. None is ever removed.
        resume: the command that has yet to score and calibrate the model, or None if that is done.
    """

    model: int
    remnants: dict[str, list[Path]]
    purged: bool
    exports: list[Path]
    resume: str | None


def withdraw(
    folder: str | Path,
    site: str,
    overrides: Sequence[str] = (),
    *,
    also: Sequence[str] = (),
    purge: bool = False,
    data: object = None,
    method: Method | None = None,
    strategy: Selector | None = None,
    model: Architecture | None = None,
    code: Code = (),
) -> Withdrawn:
    """Make a run's model what it would be without a site, which then takes no part in the run.

    It is safe to call this again, also after a kill.

    Args:
        folder: the folder of a run that is not running.
        site: the name of the site or client.
        overrides: new values for the keys that may change, as for `resume`.
        also: more sites that leave with it.
        purge: whether to remove the older models and other files that still hold their parts.
        data: the run's data, if it was in memory.
        method: the run's method, if its folder cannot rebuild it.
        strategy: its selector, likewise.
        model: its architecture, likewise.
        code: the files, folders or installed modules of its plug-ins, if it was made elsewhere.

    Returns:
        The new model's number, the files that held the sites' parts, and what is left to do.

    Raises:
        UserError: if the method cannot take a site out. Nothing is changed then.
    """
    objects = {"data": data, "method": method, "strategy": strategy, "model": model}
    config = config_for_resuming(folder, overrides, code, **objects)
    path, sites = Path(config.output), [site, *also]
    with locked(path):
        checkpoint = take_out(config, sites)
        upgrade_format(path)
        will_score = _needs_scoring_round(config, checkpoint.federation)
        if last_status(path).withdrawing:  # `take_out` sets this until its model is published
            _publish(config, checkpoint, still_withdrawing=site if will_score else None)
    if will_score:
        opened = reopen(config)
        # Reopening has reviewed the data, and may have recorded new tasks.
        if _has_nothing_to_learn(config, checkpoint.federation):
            execute(opened, quiet=True)
    with locked(path):
        federation = last_checkpoint(path).federation
        if purge:
            remnants = purge_sites(path, federation, sites)
        else:
            remnants = find_remnants(StoredRun.open(path), federation, sites)
            note_removal(path, federation, sites)
    command = _command_that_scores(config, federation)
    exports = exports_before(path, federation.run, _first_model_without(federation, sites))
    return Withdrawn(len(federation.models), remnants, purge, exports, command)


def _first_model_without(federation: FederationState, sites: Sequence[str]) -> int:
    """Return the number of the first model that holds no part of these withdrawn sites."""
    withdrawals = (federation.members[site].withdrawal for site in sites)
    return max(withdrawal.model or 0 for withdrawal in withdrawals if withdrawal)


def _needs_scoring_round(config: Config, federation: FederationState) -> bool:
    """Return whether this process should play the round that scores the new model."""
    # Under the lock, a run that says that it is running was killed, perhaps in that very round.
    was_killed = last_status(Path(config.output)).state == "running"
    return (federation.unpublished or was_killed) and _has_nothing_to_learn(config, federation)


def _has_nothing_to_learn(config: Config, federation: FederationState) -> bool:
    """Return whether the run is a simulation in which one more round would train nothing."""
    record = stored_data_record(Path(config.output))
    is_past_plan = federation.open_ended or federation.is_past(config.scenario)
    return record is not None and not record.pending and is_past_plan


def _publish(config: Config, checkpoint: Checkpoint, still_withdrawing: str | None) -> None:
    """Write the new checkpoint's model, and a status that agrees with it.

    Args:
        config: the run's configuration.
        checkpoint: the one without the sites.
        still_withdrawing: the site's name if a scoring round follows, whose start then completes
            the withdrawal. With None it is complete here.
    """
    folder, federation = Path(config.output), checkpoint.federation
    publish(folder, newest_model(method_of(config), checkpoint.server, federation))
    before = last_status(folder)
    state = before.state
    if before.claims_to_be_live and still_withdrawing is None:
        state = "interrupted"  # otherwise readers would take this process for a live run
    status = replace(
        with_log_lengths(status_of(config, federation, before.sites), checkpoint.marks),
        state=state,
        error=before.error,
        final_round=before.final_round,
        withdrawing=still_withdrawing,
    )
    write_status(folder, status)


def _command_that_scores(config: Config, federation: FederationState) -> str | None:
    """Return the command that resumes the run, or None if its newest model has been scored."""
    if not federation.awaits_scoring:
        return None
    if federation.has_real_sites:
        return flower_resume_command(config, simulated=False)
    return resume_command(config)
