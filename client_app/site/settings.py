"""A site's settings are its `--node-config` and its policy file, read together."""

from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Self

from client_app.causes import SiteError
from client_app.policy import NodeConfig
from client_app.site import policy_file
from client_app.site.folder import make_site_folder_private, site_folder_of
from client_app.site.policy_file import PolicyFile, read_policy_file
from continual.data.schema.file import read_schema
from continual.data.schema.statement import Schema
from faircfl.core.errors import UserError

_NODE_KEYS = ("name", "data-path", "state-dir")


@dataclass(frozen=True)
class Site:
    """A site is all that its own engineer has decided.

    Attributes:
        name: its name in the federation's logs.
        data: the folder of its periods.
        folder: its own folder, which holds its policy, its key, its log and its models.
        policy: the contents of its policy file.
    """

    name: str
    data: Path
    folder: Path
    policy: PolicyFile

    @classmethod
    def of(cls, node_config: NodeConfig) -> Self:
        """Return the site that a `--node-config` describes, or raise a `SiteError`."""
        try:
            _check_keys(node_config)
            folder = site_folder_of(node_config)
            make_site_folder_private(folder)
            data = Path(str(node_config["data-path"])).expanduser()
            return cls(str(node_config["name"]), data, folder, read_policy_file(folder))
        except (UserError, OSError) as error:
            raise SiteError("node", str(error)) from None

    def approved_schemas(self) -> list[Schema]:
        """Return the schemas that the policy names, or raise a `SiteError` if one is unreadable."""
        schemas = []
        for name in self.policy.schemas:
            path = self.folder / Path(name).expanduser()
            if not path.exists():
                raise SiteError(
                    "schema",
                    f"This site has approved no schema, since {path} does not exist. Get the "
                    "federation's schema, read it, and put it there. For a run that has none, "
                    f"draft it with `faircfl schema {self.data} --output {path}`, with "
                    "data.label=NAME for tables",
                )
            try:
                schemas.append(read_schema(path))
            except UserError as error:
                raise SiteError("node", str(error)) from None
        return schemas


def is_site_config(node_config: NodeConfig) -> bool:
    """Return whether a node was started as a real site, and not by a simulation."""
    return "partition-id" not in node_config or any(key in node_config for key in _NODE_KEYS)


def _check_keys(node_config: NodeConfig) -> None:
    if missing := [key for key in _NODE_KEYS if key not in node_config]:
        raise UserError(f"start this SuperNode with {' and '.join(missing)} in its --node-config")
    # A rule in the wrong place must not pass for no rule.
    for key in node_config:
        if rule := get_close_matches(key.replace("-", "_"), PolicyFile.model_fields, cutoff=0.85):
            raise UserError(
                f"the --node-config has {key}, which has no effect there. Set {rule[0]} in "
                f"{site_folder_of(node_config) / policy_file.FILE}"
            )
