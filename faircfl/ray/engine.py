"""A run on Flower's Simulation Runtime."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from faircfl.config import plugins
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.federation.processes import end
from faircfl.ray.app import TravellingApp
from faircfl.ray.cluster import connected, require_shared
from faircfl.ray.pool import plan_pool, reserved
from server_app.session import Session

GRACE_SECONDS = 5  # for the clients that are working when the run is stopped


def run_on_ray(config: Config, clients: int, current: Session) -> None:
    server = ServerApp()
    outcome: Future[None] = Future()

    @server.main()
    def main(grid: Grid, context: Context) -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                current.run(grid)
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)  # Flower would log it with a traceback

    with connected(config.engine.address), ExitStack() as held:
        # Flower deprecates `run_simulation` for `flwr run`, which cannot report a failure.
        import ray
        from flwr.simulation import run_simulation

        logging.getLogger("flwr").setLevel(logging.CRITICAL)
        pool = plan_pool(config, clients)
        require_shared(Path(config.output), pool.needs)
        held.enter_context(reserved(pool, current.tell))
        # In a side thread, so that a signal stops the server before Ray's workers die. The other
        # way round, it would commit their deaths as failures of its clients.
        thread = ThreadPoolExecutor(1, "simulation")
        app = TravellingApp(ray.cloudpickle.dumps(plugins.load_objects(config)))
        simulation = thread.submit(run_simulation, server, app, pool.nodes)
        try:
            crash = simulation.exception()
        finally:
            current.stop.set()
            if not outcome.cancel():
                wait([outcome])  # only then may the run folder be closed
            workers = _ray_workers()
            wait([simulation], GRACE_SECONDS)
            ray.shutdown()
            end(workers, grace=0)  # a busy one would outlive Ray by seconds
            thread.shutdown(wait=False)
    if crash:
        raise UserError(f"Ray failed: {_first_cause(crash)}")
    outcome.result()


def _ray_workers() -> list[psutil.Process]:
    """Those of the Ray that this process started, if it started one."""
    workers = []
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if child.name().startswith("raylet"):
                workers += child.children(recursive=True)
    return workers


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error
