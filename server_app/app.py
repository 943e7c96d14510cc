"""The Flower ServerApp, as `flwr run` starts it."""

import shlex
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from conf import overrides as override_syntax
from conf.compose import compose
from conf.errors import UserError
from continual.storage import Writer
from server_app import run_folder
from server_app.flower_internals import is_simulation
from server_app.opening import check_plugins, is_finished, stored_config
from server_app.session import Interrupted, session

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    try:
        _serve(grid, str(context.run_config["overrides"]), str(context.run_config["resume"]))
    except (UserError, OSError, Interrupted) as error:
        # Raising would add a traceback, and `flwr run` exits with 0 either way.
        print(f"faircfl: {error}", flush=True)


def _serve(grid: Grid, override_text: str, resume: str) -> None:
    overrides = override_syntax.split(override_text)
    if resume:
        config = stored_config(Path(resume), overrides)
        if is_finished(Path(config.output)):
            print(f"{config.output} is finished")
            return
    else:
        config = compose(overrides)
        check_plugins(config)
        run_folder.create(config, overrides)
    setting = shlex.quote(f'resume="{config.output}"')
    with session(config, Writer(), f"flwr run . [SUPERLINK] --run-config {setting}") as current:
        current.run(grid, is_simulation(grid))
