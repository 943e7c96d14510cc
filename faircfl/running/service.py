"""A simulation that waits for new data. A real federation's server asks its sites instead."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.running.engines import execute
from fairness.wording import printable
from server_app.opening import reopen
from server_app.resuming import resume_command
from server_app.session import Interrupted, waiting_line
from server_app.store.data_record import has_work, stamp_of, stored_record
from server_app.store.run_folder import locked
from server_app.store.status_file import patience, write_status
from server_app.store.stored_run import last_status
from strategies.callbacks import CallbackLike


def serve(config: Config, quiet: bool, callbacks: Sequence[CallbackLike]) -> NoReturn:
    """For a run that has learnt all the data that it has read. Bad data does not end it."""
    folder, problem = Path(config.output), None
    record = stored_record(folder)
    stamp = record.stamp if record else None
    while True:
        if not quiet:
            print(printable(f"faircfl: {problem}") + "\n" if problem else "", end="")
            print(waiting_line(config), flush=True)
        stamp = _next_stamp(config, stamp, problem)
        try:
            opened = reopen(config)
        except (UserError, OSError) as error:
            problem = str(error)
            continue
        problem = None
        if has_work(folder):
            execute(opened, quiet, callbacks)


def _next_stamp(config: Config, stamp: str | None, problem: str | None) -> str | None:
    """Returns once the data's files differ from `stamp`."""
    folder = Path(config.output)
    with locked(folder):
        status = last_status(folder)
        waiting = replace(
            status,
            state="waiting",
            error=problem,
            final_round=status.round,
            patience=patience(config, "waiting"),
        )
        try:
            while (now := stamp_of(config)) == stamp:
                write_status(folder, waiting)
                time.sleep(config.poll_seconds)
        except KeyboardInterrupt:
            write_status(folder, replace(waiting, state="interrupted"))
            raise Interrupted(f"Nothing is lost. To go on: {resume_command(config)}") from None
        write_status(folder, replace(waiting, patience=patience(config, "running")))
    return now
