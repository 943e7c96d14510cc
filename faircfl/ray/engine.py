"""This module is `engine=ray`, which plays a run on Flower's Simulation Runtime."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from faircfl.config import plugins
from faircfl.config.compose import require_engine
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.federation.processes import stop_processes
from faircfl.ray.cluster import connected, require_shared
from faircfl.ray.pool import Pool, plan_pool, reserved
from faircfl.ray.worker import ClientAppStandIn
from server_app.session import Session

GRACE_SECONDS = 5  # for the clients that are working when the run is stopped


def run_on_ray(config: Config, clients: int, session: Session) -> None:
    """Play a session's rounds with its clients on Ray, and raise any error of the server's.

    Args:
        config: the run's configuration.
        clients: the number of its clients.
        session: the open run, whose server runs in a thread of this process.
    """
    require_engine(config)  # a resumed run may have begun on another machine
    with connected(config.engine.address):
        pool = plan_pool(config, clients)
        require_shared(Path(config.output), pool.needs)
        with reserved(pool, session.tell):
            server_outcome = _simulate(config, pool, session)
    server_outcome.result()


def _simulate(config: Config, pool: Pool, session: Session) -> Future[None]:
    """Run Flower's simulation until it ends or is interrupted, and return the server's outcome."""
    import ray

    # Flower deprecates `run_simulation` for `flwr run`, which cannot report a failure.
    from flwr.simulation import run_simulation

    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    server_outcome: Future[None] = Future()
    server_app = _server_app(session, server_outcome)
    client_app = ClientAppStandIn(ray.cloudpickle.dumps(plugins.load_objects(config)))
    # It runs in a side thread, so that a signal stops the server before Ray's workers die. The
    # other way round, the server would commit their deaths as failures of its clients.
    thread = ThreadPoolExecutor(1, "simulation")
    simulation = thread.submit(run_simulation, server_app, client_app, pool.nodes)
    try:
        crash = simulation.exception()
    finally:
        session.stop.set()
        if not server_outcome.cancel():  # the server has started
            wait([server_outcome])  # only then may the run folder be closed
        workers = _ray_workers()
        wait([simulation], GRACE_SECONDS)
        ray.shutdown()
        stop_processes(workers, grace=0)  # a busy one would outlive Ray by seconds
        thread.shutdown(wait=False)
    if crash:
        raise UserError(f"Ray failed: {_root_cause(crash)}")
    return server_outcome


def _server_app(session: Session, outcome: Future[None]) -> ServerApp:
    """Return an app that runs the session, and puts its result or its error into `outcome`."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                session.run(grid)
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)  # Flower would log it with a traceback

    return app


def _ray_workers() -> list[psutil.Process]:
    """Return the worker processes of the Ray that this process started, if it started one."""
    workers = []
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if child.name().startswith("raylet"):
                workers += child.children(recursive=True)
    return workers


def _root_cause(error: BaseException) -> BaseException:
    while error.__cause__:
        error = error.__cause__
    return error
