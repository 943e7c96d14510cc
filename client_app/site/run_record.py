"""A site records how it took part in a run, so that it can use the run's models by itself."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from client_app.protocol.requests import SiteTask
from continual.data.files import explaining_read_errors
from continual.runtime.storage import write_atomically
from faircfl.config.objects import GIVEN
from faircfl.config.schema import Config, Engine, Plugin, Privacy, Scenario
from faircfl.core.errors import UserError

FILE = "run.json"


class SiteRun(BaseModel):
    """This record says how a site took part in a run, which is all that its models need.

    Attributes:
        name: the site's name.
        task: the run's settings as the site approved them, with the path of its own data.
        split_key: the fingerprint of the secret key by which it split its tables, if it did.
    """

    name: str
    task: SiteTask
    split_key: str | None = None

    @classmethod
    def read(cls, run_folder: Path) -> Self:
        """Return the record in a site's folder for a run, or raise a `UserError`."""
        path = run_folder / FILE
        with explaining_read_errors(path, "a site's record of a run"):
            text = path.read_bytes()
        try:
            return cls.model_validate_json(text)
        except ValidationError:
            raise UserError(
                f"{path} is damaged. Restore it from a backup, or wait for the run's next model"
            ) from None

    def write(self, run_folder: Path) -> None:
        write_atomically(run_folder / FILE, self.model_dump_json(indent=2).encode())

    def config(self, run_folder: Path) -> Config:
        """Return as much of the run's configuration as a site is told. It names no selector."""
        task, setup = self.task, self.task.setup
        return Config(
            seed=setup.seed,
            output=str(run_folder),
            device=setup.device,
            precision=setup.precision,
            encoder_precision=task.encoder_precision,
            encoder_size=task.encoder_size,
            threads=setup.threads,
            workers=setup.workers,
            experiment=None,
            control=None,
            data=_by_name(task.data),
            model=_by_name(task.model),
            method=_by_name(task.method),
            strategy={},
            engine=Engine(name="local"),
            scenario=Scenario(kind=setup.kind, rounds=setup.rounds),
            privacy=Privacy(epsilon=task.epsilon),
            train_alone=task.train_alone,
        )


def _by_name(entry: Plugin) -> Plugin:
    """A site imports each part by its name, even one that the server was given as an object."""
    return {key: value for key, value in entry.items() if key != GIVEN}
