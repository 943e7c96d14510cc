"""This module admits the code that a site's record of a run names, before any of it is imported."""

from collections.abc import Collection, Mapping
from pathlib import Path

from client_app.site import policy_file
from continual.data.encoders.checkpoint import Checkpoint, named_checkpoints
from continual.data.names import printable
from faircfl.config.named_code import imports_of
from faircfl.config.objects import stable_name
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from server_app.trust.user_code import Code, UserCode


def admit_at_site(
    config: Config,
    site_folder: Path,
    needs: Collection[str],
    code: Code,
    objects: Mapping[str, object],
) -> None:
    """Refuse a plug-in or pretrained model that neither the site's policy lists nor the user names.

    Args:
        config: the run's configuration, from the site's record.
        site_folder: the folder of the site's policy.
        needs: the groups whose classes will be imported.
        code: the files, folders, installed modules and encoders that the user has named.
        objects: by group, the objects that the user has given, which name their own classes.
    """
    policy, where = policy_file.read_policy_file(site_folder), site_folder / policy_file.FILE
    user_code = UserCode(code)
    given = [stable_name(type(each)) for each in objects.values() if each is not None]
    for group, path in imports_of(config):
        if group in needs and not (user_code.provide(path) or path in (*policy.classes, *given)):
            raise UserError(
                printable(
                    f"the run's {group} is the class {path}, which was not imported. If you trust "
                    f"it, add it to `classes` in {where}, or name its file or module with --code"
                )
            )
    named = [code] if isinstance(code, str | Path) else code
    for option, checkpoint in named_checkpoints(config.data, config.model).items():
        name = Checkpoint.parse(checkpoint).name
        if {name, checkpoint}.isdisjoint([*policy.encoders, *map(str, named)]):
            raise UserError(
                printable(
                    f"the run's {option} is {name}, which was neither loaded nor downloaded. If "
                    f"you trust it, add it to `encoders` in {where}, or name it with --code"
                )
            )
