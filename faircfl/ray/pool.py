"""This module reserves a part of a Ray cluster for the actors of Flower's simulation.

Flower has no setting for this. It makes an actor for every core of the cluster, free or not, and
a message that goes to one without a core is never answered.
"""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from faircfl.config.schema import Config
from faircfl.ray.cluster import count_workers, machines, usable_gpus

# Flower gives each actor one thread of a ThreadPoolExecutor of the default size.
MAX_ACTORS = min(32, (os.cpu_count() or 1) + 4)
SILENT_SECONDS = 5  # the user is told of a longer wait for the cluster
GPU_PARTS = 10_000  # Ray counts a GPU in this many parts


class Pool(NamedTuple):
    """A pool is the Ray actors on which a simulation's Flower nodes take turns.

    Attributes:
        nodes: the number of Flower nodes.
        actors: the number of actors.
        needs: the cores and the share of a GPU that each actor reserves.
    """

    nodes: int
    actors: int
    needs: dict[str, float]


def plan_pool(config: Config, clients: int) -> Pool:
    """Return a pool with an actor for each node or client, as far as the cluster has room."""
    most_cores = max(machine["Resources"].get("CPU", 0) for machine in machines())
    needs: dict[str, float] = {"CPU": min(config.threads, max(1, most_cores))}
    wanted = config.engine.nodes or max(1, clients)
    actors = min(wanted, count_workers(needs), MAX_ACTORS)
    if gpus := usable_gpus(config.device):
        actors_per_gpu = math.ceil(actors / gpus)
        needs["GPU"] = (GPU_PARTS // actors_per_gpu) / GPU_PARTS  # rounded down, so that all fit
        actors = min(actors, count_workers(needs))
    return Pool(config.engine.nodes or actors, actors, needs)


@contextmanager
def reserved(pool: Pool, tell: Callable[[str], None]) -> Iterator[None]:
    """Wait until all the pool's actors fit at once, and make Flower use just those for a block.

    Args:
        pool: what to reserve.
        tell: shows the user a line.
    """
    import ray
    from flwr.server.superlink.fleet.vce.backend import raybackend
    from flwr.simulation.ray_transport.ray_actor import BasicActorPool
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    group = ray.util.placement_group([pool.needs] * pool.actors)
    options: dict[str, Any] = {
        "num_cpus": pool.needs["CPU"],
        "num_gpus": pool.needs.get("GPU", 0),
        "scheduling_strategy": PlacementGroupSchedulingStrategy(group),
        # A client's state is on disk, so a new actor can answer in a killed one's stead.
        "max_restarts": -1,
        "max_task_retries": 1,
    }

    class ReservedActorPool(BasicActorPool):
        """This is Flower's pool, with our number of actors, placed in the reserved group."""

        def __init__(self, actor_type: Any, client_resources: Any, actor_kwargs: Any) -> None:
            super().__init__(actor_type, options, actor_kwargs)
            self.actors_capacity = pool.actors

        def terminate_all_actors(self) -> None:
            """Leave the actors to end when Flower leaves Ray, which would else restart them."""

    vars(raybackend)["BasicActorPool"] = ReservedActorPool
    try:
        if not group.wait(SILENT_SECONDS):
            tell(f"waiting until the Ray cluster has room for {pool.actors} workers (engine.nodes)")
            while not group.wait(1):  # in short steps, which a signal can end
                pass
        yield
    finally:
        vars(raybackend)["BasicActorPool"] = BasicActorPool
        if ray.is_initialized():
            ray.util.remove_placement_group(group)
