"""The actors of Flower's simulation, as a reserved part of a Ray cluster.

Flower has no setting for this. It makes an actor for every core of the cluster, free or not, and
a message that goes to one without a core is never answered.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from faircfl.config.schema import Config
from faircfl.ray.cluster import gpus_for, machines, room_for

# Flower gives each actor one thread of a ThreadPoolExecutor of the default size.
MOST_ACTORS = min(32, (os.cpu_count() or 1) + 4)
QUIET_SECONDS = 5  # of waiting for the cluster, before that is said
RAY_PRECISION = 10_000  # parts of a GPU


class Pool(NamedTuple):
    nodes: int  # Flower's, which take turns on the actors
    actors: int
    needs: dict[str, float]  # of each actor


def plan_pool(config: Config, clients: int) -> Pool:
    cores = max(machine["Resources"].get("CPU", 0) for machine in machines())
    needs: dict[str, float] = {"CPU": min(config.threads, max(1, cores))}
    actors = min(config.engine.nodes or max(1, clients), room_for(needs), MOST_ACTORS)
    if gpus := gpus_for(config.device):
        on_each = -(-actors // gpus)
        needs["GPU"] = RAY_PRECISION // on_each / RAY_PRECISION
        actors = min(actors, room_for(needs))
    return Pool(config.engine.nodes or actors, actors, needs)


@contextmanager
def reserved(pool: Pool, tell: Callable[[str], None]) -> Iterator[None]:
    """Waits until all the actors fit at once."""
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

    class Reserved(BasicActorPool):
        def __init__(self, actor_type: Any, client_resources: Any, actor_kwargs: Any) -> None:
            super().__init__(actor_type, options, actor_kwargs)
            self.actors_capacity = pool.actors

        def terminate_all_actors(self) -> None:
            """Flower leaves Ray next, which ends them. One that exited first would be restarted."""

    vars(raybackend)["BasicActorPool"] = Reserved
    try:
        if not group.wait(QUIET_SECONDS):
            tell(f"waiting until the Ray cluster has room for {pool.actors} workers (engine.nodes)")
            while not group.wait(1):  # in short steps, which a signal can end
                pass
        yield
    finally:
        vars(raybackend)["BasicActorPool"] = BasicActorPool
        if ray.is_initialized():
            ray.util.remove_placement_group(group)
