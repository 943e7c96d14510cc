"""Every stored configuration passes this gate before anything that it names is imported."""

import json
import pkgutil
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from faircfl.config.compose import amend
from faircfl.config.named_code import Import, imports_of, remote_cluster
from faircfl.config.objects import GIVEN, stable_name
from faircfl.config.overrides import by_key, parse
from faircfl.config.schema import PLUGIN_GROUPS, Config
from faircfl.core.errors import UserError
from fairness.wording import printable
from server_app.trust.signatures import claims_of, is_signed
from server_app.trust.user_code import Code, UserCode

# The keys whose code a command needs.
FOR_TRAINING = (*PLUGIN_GROUPS, "metrics", "callbacks", "engine")
FOR_PREDICTING = ("method", "model")

# Any other setting of a launcher may hold a class to import, or a command to run.
_HARMLESS_LAUNCHER = re.compile(
    r"hydra/launcher=(basic|joblib|ray)|hydra\.launcher\.n_jobs=-?[0-9]+"
)


class UnnamedCode(UserError):
    """A folder names code that neither its signature nor the user vouches for."""


def admitted(
    stored: Config,
    signature: str,
    overrides: Sequence[str] = (),
    *,
    code: Code = (),
    objects: Mapping[str, object] | None = None,
    needs: Collection[str] = FOR_TRAINING,
) -> Config:
    """Return a stored configuration with its overrides, and with only code that may run.

    Args:
        stored: the configuration as the folder holds it.
        signature: the one that the folder holds for it.
        overrides: new values for the keys that may change. What they name is the user's own choice.
        code: the files, folders and installed modules that the user has named.
        objects: by group, the objects that the user has given, which name their own classes.
        needs: the keys whose code will be used. Under the others, code that may not run is left
            out instead of refused.

    Raises:
        UnnamedCode: with what the folder names, and how the user can name it.
    """
    config, user_code = amend(stored, overrides), UserCode(code)
    typed = by_key(parse(overrides)).keys()
    unnamed = [each for each in imports_of(config) if not user_code.provide(each.path)]
    if not is_signed(claims_of(stored), signature):
        given = {Import(group, stable_name(type(each))) for group, each in (objects or {}).items()}
        unnamed = [each for each in unnamed if each.key not in typed and each not in given]
        if needed := [each for each in unnamed if each.key in needs]:
            raise UnnamedCode(_refusal(stored, needed))
        config = _without(config, unnamed)
        if "plugin_path" not in typed:  # any import that Python tries could be answered from there
            config = config.model_copy(update={"plugin_path": []})
        if "engine" in needs and "engine.address" not in typed:
            _require_no_remote_cluster(config)
    folders = list(dict.fromkeys([*user_code.folders, *config.plugin_path]))
    if "engine" in needs and Path.cwd() not in (*user_code.paths, *map(Path, folders)):
        _require_no_modules_at_hand(Path(stored.output))
    return config.model_copy(update={"plugin_path": folders})


def launcher_claims(launcher: Sequence[str]) -> list[str]:
    """Return what a sweep's signature covers: its launcher's overrides, if any could run code."""
    return [] if all(map(_HARMLESS_LAUNCHER.fullmatch, launcher)) else list(launcher)


def admitted_launcher(folder: Path, launcher: Sequence[str], signature: str) -> list[str]:
    """Return the launcher's overrides that a sweep has stored, or raise `UnnamedCode`."""
    if (claims := launcher_claims(launcher)) and not is_signed(claims, signature):
        raise UnnamedCode(
            f"{printable(str(folder))} names a launcher's settings, which can run code, and does "
            f"not carry your signature for them:\n  {printable(shlex.join(launcher))}\n"
            "Give the settings that you want after the folder, or hydra/launcher=joblib to run it "
            "on this machine."
        )
    return list(launcher)


def _without(config: Config, imports: Sequence[Import]) -> Config:
    """Return a configuration from which these imports cannot be made."""
    changes: dict[str, object] = {}
    for key in {each.key for each in imports}:
        changes[key] = (getattr(config, key) | {GIVEN: True}) if key in PLUGIN_GROUPS else []
    return config.model_copy(update=changes)


def _require_no_remote_cluster(config: Config) -> None:
    if config.engine.name == "ray" and (address := remote_cluster(config)):
        raise UnnamedCode(
            f"{printable(config.output)} names the Ray cluster at {printable(address)}, which "
            "could run code here, and does not carry your signature for it. Give engine=local, or "
            "the cluster that you want as engine.address=HOST:PORT."
        )


def _require_no_modules_at_hand(folder: Path) -> None:
    """Refuse to train from inside the folder if there are modules, which workers would import."""
    current = Path.cwd()
    is_in_sweep = current == folder.parent and (current / "sweep.json").exists()
    if not (current.is_relative_to(folder) or is_in_sweep):
        return
    if modules := [module.name for module in pkgutil.iter_modules([str(current)])]:
        raise UnnamedCode(
            f"The current folder belongs to the run, and holds Python modules that workers would "
            f"import: {printable(', '.join(modules))}. Go on from another folder. If you trust "
            'them, give --code . (in Python, code=".").'
        )


def _refusal(stored: Config, imports: Sequence[Import]) -> str:
    modules = dict.fromkeys(each.module for each in imports)
    examples = [_example(module) for module in modules]
    lines = [f"{stored.output} names code, and does not carry your signature for it:"]
    lines += [f"  {each.key}: {each.path}" for each in imports]
    if stored.plugin_path:
        lines.append(f"  to be found in: {', '.join(stored.plugin_path)}")
    lines += [
        "None of it was run. If you trust it, name each module's file, a folder that holds the "
        "files, or the module itself if it is installed:",
        "  with a command:  " + " ".join(f"--code {shlex.quote(each)}" for each in examples),
        f"  in Python:       code={json.dumps(examples)}",
        "  under flwr run:  --run-config "
        + shlex.quote(f"code={json.dumps(shlex.join(examples))}"),
    ]
    return "\n".join(map(printable, lines))


def _example(module: str) -> str:
    """Return how a module would be named. The user is to fill in FOLDER, and not the stored run."""
    return module if module == "__main__" else f"FOLDER/{module.replace('.', '/')}.py"
