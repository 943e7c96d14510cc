"""Starting and resuming one run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from conf.compose import compose
from conf.schema import Config
from faircfl.engines import execute, rehearse
from fairness import Summary
from server_app import run_folder
from server_app.opening import is_finished, stored_config
from server_app.results import Results
from server_app.stored_run import StoredRun


@dataclass(frozen=True)
class Run:
    """A finished run."""

    config: Config

    @property
    def folder(self) -> Path:
        return Path(self.config.output)

    @property
    def summary(self) -> Summary:
        """The figures that the thesis defines."""
        return self._results.audit.summary

    @property
    def figures(self) -> dict[str, float | None]:
        """Every figure of the closing table, by name; None where undefined."""
        return self._results.figures

    @cached_property
    def _results(self) -> Results:
        stored = StoredRun.open(self.folder)
        return Results(stored.audit(), stored)


def run(overrides: Sequence[str] = (), *, quiet: bool = False) -> Run:
    """Run the federation that these Hydra overrides describe."""
    return start(compose(overrides), overrides, quiet)


def start(config: Config, overrides: Sequence[str], quiet: bool) -> Run:
    run_folder.require_unused(Path(config.output))
    hosting = rehearse(config)
    run_folder.create(config, overrides)
    execute(config, hosting, quiet)
    return Run(config)


def resume(folder: str | Path, overrides: Sequence[str] = (), *, quiet: bool = False) -> Run:
    """Go on from the last committed round. A finished run is left as it is."""
    config = stored_config(Path(folder), overrides)
    if not is_finished(Path(config.output)):
        execute(config, rehearse(config), quiet)
    elif not quiet:
        print(f"{config.output} is finished")
    return Run(config)
