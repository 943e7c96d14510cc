"""This module joins a Ray cluster or starts a private one, and finds what it has room for.

Ray reads the environment as it is imported, so it is imported only within `connected`.
"""

import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from faircfl.core.errors import UserError
from faircfl.core.quiet import QUIET
from faircfl.offline import ray_driver_environment, ray_environment

NEW_CLUSTER = "local"  # Ray's address for that. Given none, Ray joins any cluster that it finds.
CONNECT_SECONDS = 10

Resources = Mapping[str, float]  # amounts by Ray's names, such as CPU and GPU
Machine = Mapping[str, Any]  # an entry of `ray.nodes()`


@contextmanager
def connected(address: str | None, options: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Connect to Ray for the length of a block, or use the calling program's connection.

    Args:
        address: HOST:PORT or `auto`. None takes RAY_ADDRESS, or else starts a private cluster.
        options: further arguments of `ray.init`.
    """
    address = address or os.environ.get("RAY_ADDRESS") or NEW_CLUSTER
    with ray_environment() if address == NEW_CLUSTER else ray_driver_environment():
        import ray

        if ray.is_initialized():
            yield
            return
        try:
            _initialise(address, dict(options or {}))
            yield
        finally:
            ray.shutdown()


def _initialise(address: str, options: dict[str, Any]) -> None:
    """Call `ray.init` quietly, and turn its failure into one line for the user."""
    import ray

    if address not in (NEW_CLUSTER, "auto") and "://" not in address:
        _require_listener(address)
    runtime_env = dict(options.get("runtime_env") or {})
    # Workers import what this process can, as they do under Flower's own start of Ray.
    variables = QUIET | {"PYTHONPATH": os.pathsep.join(sys.path)}
    runtime_env["env_vars"] = variables | runtime_env.get("env_vars", {})
    quiet = {"logging_level": "ERROR", "log_to_driver": False, "include_dashboard": False}
    arguments = quiet | options | {"runtime_env": runtime_env}
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, **arguments)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        if address == NEW_CLUSTER:
            raise UserError(f"Ray failed: {cause}") from None
        if isinstance(error, ConnectionError):
            cause = "it must be running, and this machine must belong to it"
        raise UserError(f"cannot join the Ray cluster at {address}: {cause}") from None
    finally:
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray puts its own in place


def _require_listener(address: str) -> None:
    """Refuse an address at which nothing listens, which Ray would go on trying for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise UserError(f"a Ray cluster's address is HOST:PORT or auto, not {address}")
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise UserError(f"no Ray cluster answers at {address}: {error}") from None


def machines() -> list[Machine]:
    """Return the cluster's machines that are alive."""
    import ray

    return [node for node in ray.nodes() if node["Alive"]]


def usable_gpus(device: str) -> int:
    """Return how many of the cluster's GPUs a run with this `device` setting can use."""
    if device not in ("auto", "cuda"):
        return 0
    return int(sum(machine["Resources"].get("GPU", 0) for machine in machines()))


def count_workers(needs: Resources) -> int:
    """Return how many workers with these needs the cluster holds when it is idle.

    Raises:
        UserError: if it holds none, since Ray would wait for one for ever.
    """
    count = sum(_workers_on(machine, needs) for machine in machines())
    if not count:
        wanted = " and ".join(f"{amount:g} {name}" for name, amount in needs.items() if amount)
        raise UserError(f"no machine of the Ray cluster has {wanted} for a worker")
    return count


def _workers_on(machine: Machine, needs: Resources) -> int:
    available = machine["Resources"]
    counts = [int(available.get(name, 0) / amount) for name, amount in needs.items() if amount]
    return min(counts, default=1)


def require_shared(folder: Path, needs: Resources) -> None:
    """Check that every other machine with room for such a worker has faircfl and sees the folder.

    A worker that cannot see the folder would make its own, and what it wrote would be lost.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = ray.get_runtime_context().get_node_id()
    others = [
        machine
        for machine in machines()
        if machine["NodeID"] != here and _workers_on(machine, needs)
    ]
    if not others:
        return

    # A nested function is pickled by value, so it runs on a machine without faircfl too.
    def find_problem(marker: str) -> str | None:
        from importlib.util import find_spec

        if not find_spec("faircfl"):
            return "has no faircfl; install it where Ray is installed"
        if not Path(marker).exists():
            return f"cannot see {folder}; choose an output on a file system that all share"
        return None

    with tempfile.NamedTemporaryFile(dir=folder, prefix=".shared-") as marker:
        task = ray.remote(num_cpus=0)(find_problem)
        answers = []
        for machine in others:
            on_machine = NodeAffinitySchedulingStrategy(machine["NodeID"], soft=False)
            answers.append(task.options(scheduling_strategy=on_machine).remote(marker.name))
        for machine, answer in zip(others, answers, strict=True):
            try:
                problem = ray.get(answer)
            except ray.exceptions.RayError as error:
                problem = f"cannot start a worker: {type(error).__name__}"
            if problem:
                address = machine["NodeManagerAddress"]
                raise UserError(f"the Ray cluster's machine {address} {problem}")
