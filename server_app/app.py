"""This is the Flower ServerApp, which `flwr run` starts."""

import logging
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from client_app.ray_home import user_home
from continual.runtime.storage import Writer
from faircfl.config.compose import absolute, compose
from faircfl.config.overrides import as_text, parse, split
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from server_app.adopting import adopt
from server_app.flower_internals import before_exit, is_simulation
from server_app.opening import OpenedRun, begin, reopen, stored_config
from server_app.resuming import flower_resume_command, has_work, reason_not_to_resume
from server_app.session import Interrupted, session
from server_app.store.creation import record_early_failure

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Begin or resume the run that `--run-config` names, and print its errors plainly."""
    settings = {"code": ""} | dict(context.run_config)
    try:
        _serve(grid, str(settings["overrides"]), str(settings["resume"]), str(settings["code"]))
    except Interrupted as advice:
        print(f"faircfl: {advice}", flush=True)
    except (UserError, OSError) as error:
        print(f"faircfl: {error}", flush=True)
        logging.getLogger("flwr").addFilter(_without_traceback)
        raise  # or `flwr ls` would call the run completed


def _serve(grid: Grid, override_text: str, resume: str, code_text: str) -> None:
    overrides = []
    for text in split(override_text):
        key, equals, value = text.partition("=")
        overrides.append(key + equals + _expand_home(value))
    simulated = is_simulation(grid)
    if resume:
        code = [_expand_home(each) for each in split(code_text)]
        run = _stored_run(Path(_expand_home(resume)), overrides, code, simulated)
    else:
        run = _new_run(overrides, simulated)
    if run is None:
        return
    command = flower_resume_command(run.config, simulated)
    # Said now, because nothing that is printed after `flwr stop` reaches the user.
    print(f"if this run is stopped, go on with: {command}", flush=True)
    with session(run, Writer(), command) as current:
        before_exit(current.stop.set)
        current.run(grid)


def _new_run(overrides: list[str], simulated: bool) -> OpenedRun:
    """Begin a run. A plain `flwr run` always exits with 0, so even a refusal leaves a status."""
    outputs = [as_text(each) for each in parse(overrides) if each.key_or_group == "output"]
    try:
        plan = compose(overrides)
        _refuse_simulated_service(plan.config, simulated)
        outputs = [plan.config.output]
        return begin(plan, simulated)
    except (UserError, OSError) as error:
        if outputs:
            record_early_failure(Path(absolute(outputs[-1])), str(error))
        raise


def _stored_run(
    folder: Path, overrides: list[str], code: list[str], simulated: bool
) -> OpenedRun | None:
    """Reopen a run, or say why it has nothing to do and return None."""
    config = stored_config(folder, overrides, code=code)
    adopt(Path(config.output), code)
    _refuse_simulated_service(config, simulated)
    if simulated and (reason := reason_not_to_resume(config)):
        print(reason)
        return None
    run = reopen(config, simulated)
    if simulated and not has_work(Path(config.output)):
        print(f"{config.output} is finished, and its data has nothing new")
        return None
    return run


def _refuse_simulated_service(config: Config, simulated: bool) -> None:
    if config.service and simulated:
        raise UserError(
            "Flower's simulation reads the data only once, so it cannot be a service. "
            "Use `faircfl run` for service=true, or resume this run with service=false"
        )


def _without_traceback(record: logging.LogRecord) -> bool:
    record.exc_info = None
    return True


def _expand_home(value: str) -> str:
    """Expand a leading `~/`. No shell has done so, and HOME may be Ray's private one."""
    return str(user_home() / value[2:]) if value.startswith("~/") else value
