"""This module admits the code that a site's record of a run names, before any of it is imported."""

from collections.abc import Collection, Mapping
from pathlib import Path

from client_app.site import policy_file
from continual.data.encoders.checkpoint import EDGES, Checkpoint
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
    """Refuse a plug-in or an encoder that neither the site's policy lists nor the user names.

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
    if (encoder := config.data.get("encoder")) not in (None, EDGES):
        named = [code] if isinstance(code, str | Path) else code
        name = Checkpoint.parse(str(encoder)).name
        if {name, str(encoder)}.isdisjoint([*policy.encoders, *map(str, named)]):
            raise UserError(
                printable(
                    f"the run's encoder is {name}, which was neither loaded nor downloaded. If you "
                    f"trust it, add it to `encoders` in {where}, or name it with --code"
                )
            )
