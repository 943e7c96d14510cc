"""One run of a sweep, in whichever process its launcher has chosen."""

import logging
from pathlib import Path
from typing import NamedTuple

from continual.runtime.devices import choose_device
from faircfl.config.plan import RunPlan
from faircfl.core.errors import UserError
from faircfl.running.runs import Run, go_on, start
from server_app.results.figures import mark_of
from server_app.store.stored_run import is_finished, is_run_folder


class Ending(NamedTuple):
    finished: bool
    text: str  # the line to print, or why it failed


def carry_out(plan: RunPlan, share: int | None) -> Ending:
    """`share` is how many clients may train at once on a CPU; None fills its cores."""
    config = plan.config
    path = Path(config.output)
    try:
        if share and not config.workers and choose_device(config.device).type == "cpu":
            plan = plan.with_settings(workers=share)
        if is_finished(path):  # a launcher may repeat a job that it lost sight of
            run = Run.of(config)
        elif is_run_folder(path):
            run = go_on(plan.config, quiet=True)
        else:
            run = start(plan, quiet=True)
        summary = run.summary
    except (UserError, OSError) as error:
        return Ending(False, str(error))
    except Exception as error:
        logging.getLogger(__name__).debug("%s failed", path, exc_info=True)
        return Ending(False, repr(error))
    mark = f". {mark}" if (mark := mark_of(config.model_dump())) else ""
    return Ending(True, f"finished {path.name}: AA {summary.average_accuracy or 0:.3f}{mark}")
