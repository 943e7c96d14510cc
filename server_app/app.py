"""The Flower ServerApp, as `flwr run` starts it."""

import json
import shlex
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from client_app.ray_home import user_home
from continual.storage import Writer
from faircfl.config.compose import compose
from faircfl.config.overrides import split
from faircfl.core.errors import UserError
from server_app.flower_internals import before_exit, is_simulation
from server_app.opening import begin, stored_config
from server_app.session import Interrupted, session
from server_app.stored_run import is_finished

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    try:
        _serve(grid, str(context.run_config["overrides"]), str(context.run_config["resume"]))
    except (UserError, OSError, Interrupted) as error:
        # Raising would add a traceback, and `flwr run` exits with 0 either way.
        print(f"faircfl: {error}", flush=True)


def _serve(grid: Grid, override_text: str, resume: str) -> None:
    overrides = [
        key + equals + _expand_home(value)
        for key, equals, value in (text.partition("=") for text in split(override_text))
    ]
    simulated = is_simulation(grid)
    if resume:
        config = stored_config(Path(_expand_home(resume)), overrides)
        if is_finished(Path(config.output)):
            print(f"{config.output} is finished")
            return
    else:
        config = compose(overrides)
    config, _ = begin(config, None if resume else overrides, simulated)
    setting = shlex.quote(f"resume={json.dumps(config.output, ensure_ascii=False)}")
    superlink = "" if simulated else "SUPERLINK "
    command = f"faircfl flower flwr run . {superlink}--stream --run-config {setting}"
    # Said now, because nothing that is printed after `flwr stop` reaches the user.
    print(f"if this run is stopped, go on with: {command}", flush=True)
    with session(config, Writer(), command) as current:
        before_exit(current.stop.set)
        current.run(grid, simulated)


def _expand_home(value: str) -> str:
    """No shell has seen these values, and HOME may be the private one that Ray is given."""
    return str(user_home() / value[2:]) if value.startswith("~/") else value
