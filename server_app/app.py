"""The Flower ServerApp, as `flwr run` starts it."""

import json
import shlex
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from client_app.ray_home import user_home
from conf import plugins
from conf.compose import compose
from conf.errors import UserError
from conf.overrides import split
from conf.schema import Config
from continual.methods.alone import method_of
from continual.storage import Writer
from server_app import run_folder
from server_app.flower_internals import before_exit, is_simulation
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
        check_plugins(config)
        if not simulated:
            _check_deployable(config)
        run_folder.create(config, overrides)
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


def _check_deployable(config: Config) -> None:
    """Each site would refuse these too, but only after the server has waited for it."""
    if not hasattr(plugins.build("data", config.data), "site"):
        raise UserError(
            f"a real site reads its own folder: use data=sites, not {config.data['name']}"
        )
    if method_of(config).pools_data:
        raise UserError(f"method={config.method['name']} would send the sites' raw data away")
