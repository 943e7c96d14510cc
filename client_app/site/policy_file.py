"""A site states its rules in `policy.toml`, in its own folder. No message can change that file."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal

import tomli_w
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from continual.data.files import explaining_read_errors, refuse_above
from continual.data.names import printable
from continual.data.pixels import Bits, Side
from continual.data.schema.statement import DateOrder
from continual.runtime.storage import write_atomically
from faircfl.config.fields import Epsilon
from faircfl.config.schema import DEFAULT_EPSILON
from faircfl.config.validation import unknown_name_error
from faircfl.core.errors import UserError

FILE = "policy.toml"
SCHEMA_FILE = "schema.yaml"
MAX_BYTES = 2**20
ACCEPT_DUPLICATES = f"accept_duplicates = true in {FILE}"  # for messages


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


Names = Annotated[list[str], BeforeValidator(_one_or_more)]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class FileOptions(_Section):
    """These say how the site's own files are read. Each is the `data` option of its name."""

    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: DateOrder | None = None
    sheet: str | None = None
    columns: list[str] | None = None
    bits: Bits | None = None
    size: Side | None = None
    grey: bool | None = None


class PolicyFile(_Section):
    """These are the contents of a site's policy file. A site without one has the defaults.

    Attributes:
        schemas: under the key `schema`, the files of the schemas that the site has approved. A
            relative path starts in the site's folder.
        epsilon: the most ε that one run may spend on a period's rows.
        lifetime_epsilon: the most that all runs and corrections together may spend on them.
        accept_duplicates: whether a private run may spend that on the same rows in two periods.
        exact: whether the site also takes part in runs that add no noise.
        min_count: in such a run, nothing that is sent describes fewer samples than this.
        bundles: the SHA-256 of each Flower bundle that may run here besides the installed code.
        classes: the dotted paths of the plug-ins that a run may name.
        encoders: the pretrained encoders and backbones that a run may have this site load, or
            download.
        split_key: `secret` splits tables by a key that only the site has. `seed` splits them as a
            simulation does, so that the server can tell which rows are held out.
        files: how the site's files are written.
    """

    schemas: Annotated[Names, Field(alias="schema", min_length=1)] = [SCHEMA_FILE]
    epsilon: Epsilon = DEFAULT_EPSILON
    lifetime_epsilon: Epsilon = 8.0
    accept_duplicates: bool = False
    exact: bool = False
    min_count: Annotated[int, Field(ge=1, le=10**9)] = 10
    bundles: Annotated[list[Sha256], BeforeValidator(_one_or_more)] = []
    classes: Names = []
    encoders: Names = []
    split_key: Literal["secret", "seed"] = "secret"
    files: FileOptions = FileOptions()


def read_policy_file(site_folder: Path) -> PolicyFile:
    """Return a site's policy, or raise a `UserError` that names what is wrong with its file."""
    path = site_folder / FILE
    if not path.exists() and not path.is_symlink():
        _refuse_misnamed_file(site_folder)
        return PolicyFile()
    with explaining_read_errors(path, "a policy"):
        refuse_above(path.stat().st_size, MAX_BYTES, "bytes", path)
        tree = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    try:
        return PolicyFile.model_validate(tree)
    except ValidationError as error:
        raise UserError(printable(f"The policy {path} is not valid: {_problem(error)}")) from None


def write_policy_file(site_folder: Path, policy: PolicyFile) -> None:
    """Write the rules of a policy that are not the defaults."""
    rules = policy.model_dump(by_alias=True, exclude_defaults=True)
    write_atomically(site_folder / FILE, tomli_w.dumps(rules).encode())


def _refuse_misnamed_file(site_folder: Path) -> None:
    """A slip such as policy.yaml or policy.toml.txt must not pass for having no rules."""
    for path in site_folder.glob("*"):
        if path.name.lower().startswith("policy."):
            raise UserError(f"{path} is not read. A site's policy is the TOML file {FILE}")


def _problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg']}"
    section = FileOptions if key.startswith("files.") else PolicyFile
    known = [field.alias or name for name, field in section.model_fields.items()]
    return str(unknown_name_error("key", key, known))
