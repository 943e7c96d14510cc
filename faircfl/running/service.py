"""This module keeps a simulation waiting for new files. A real server asks its sites instead."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.running.engines import execute
from fairness.wording import printable
from server_app.display import waiting_line
from server_app.opening import reopen
from server_app.resuming import has_work, resume_command
from server_app.session import Interrupted
from server_app.store.data_record import stamp_of, stored_data_record
from server_app.store.run_folder import locked
from server_app.store.status_file import patience, write_status
from server_app.store.stored_run import last_status
from strategies.callbacks import CallbackLike


def serve(config: Config, quiet: bool, callbacks: Sequence[CallbackLike]) -> NoReturn:
    """Learn new data whenever it comes, for a run that has learnt all that it has read so far.

    Data that is refused does not end the service. The status shows why, until the files change.
    """
    folder, refusal = Path(config.output), None
    record = stored_data_record(folder)
    stamp = record.stamp if record else None
    while True:
        if not quiet:
            if refusal:
                print(printable(f"faircfl: {refusal}"))
            print(waiting_line(config), flush=True)
        stamp = _wait_for_change(config, stamp, refusal)
        try:
            opened = reopen(config)
        except (UserError, OSError) as error:
            refusal = str(error)
            continue
        refusal = None
        if has_work(folder):
            execute(opened, quiet, callbacks)


def _wait_for_change(config: Config, stamp: str | None, refusal: str | None) -> str | None:
    """Keep the status fresh until the data's files differ from `stamp`, and return their stamp."""
    folder = Path(config.output)
    with locked(folder):
        status = last_status(folder)
        waiting = replace(
            status,
            state="waiting",
            error=refusal,
            final_round=status.round,
            patience=patience(config, "waiting"),
        )
        try:
            while (new_stamp := stamp_of(config)) == stamp:
                write_status(folder, waiting)
                time.sleep(config.poll_seconds)
        except KeyboardInterrupt:
            write_status(folder, replace(waiting, state="interrupted"))
            raise Interrupted(f"Nothing is lost. To go on: {resume_command(config)}") from None
        # Reading the new data may take longer than a poll.
        write_status(folder, replace(waiting, patience=patience(config, "running")))
    return new_stamp
