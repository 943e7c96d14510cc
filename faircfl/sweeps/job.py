"""This module carries out one run of a sweep, in whichever process its launcher has chosen."""

from pathlib import Path
from typing import NamedTuple

from continual.runtime.devices import choose_device
from faircfl.config.digests import code_digests
from faircfl.config.plan import RunPlan
from faircfl.core.errors import UserError
from faircfl.core.places import traceback_of
from faircfl.running.runs import Run, continue_run, start
from server_app.results.run_results import caveat_of
from server_app.store.stored_run import is_finished, is_run_folder

CODE_CHANGED = (
    "its worker has other code for the plug-ins than the sweep began with. "
    "Repeat the sweep in a new process"
)


class Outcome(NamedTuple):
    """An outcome says whether a run finished. Its text is the line to print, or why it failed."""

    finished: bool
    text: str


def run_job(plan: RunPlan, cpu_workers: int | None) -> Outcome:
    """Start or resume a run. An error becomes its outcome, so that the other runs go on.

    Args:
        plan: the run.
        cpu_workers: how many clients may train at once on a CPU, unless the run sets `workers`.
            None fills the cores.
    """
    config = plan.config
    folder = Path(config.output)
    try:
        if cpu_workers and not config.workers and choose_device(config.device).type == "cpu":
            plan = plan.with_settings(workers=cpu_workers)
        if is_finished(folder):  # a launcher may repeat a job that it lost sight of
            run = Run.of(config)
        elif plan.code and plan.code != code_digests(config):
            return Outcome(False, CODE_CHANGED)
        elif is_run_folder(folder):
            run = continue_run(plan.config, quiet=True)
        else:
            run = start(plan, quiet=True)
        summary = run.summary
    except (UserError, OSError) as error:
        return Outcome(False, str(error))
    except Exception as error:
        return Outcome(False, f"{error!r}\n{traceback_of(error)}")
    line = f"finished {folder.name}: AA {summary.average_accuracy or 0:.3f}"
    if caveat := caveat_of(config.model_dump()):
        line += f". {caveat}"
    return Outcome(True, line)
