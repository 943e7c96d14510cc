"""The largest values that a new run accepts. A stored run keeps whatever it began with."""

from collections.abc import Container
from functools import reduce

from faircfl.config.schema import Config
from faircfl.core.errors import UserError

_ROUNDS, _SECONDS = 1_000_000, 10**9
LIMITS = {
    "seed": 2**64 - 1,
    "threads": 1024,
    "workers": 1024,
    "engine.nodes": 10_000,
    "scenario.clients": 100_000,
    "scenario.clients_per_round": 100_000,
    "scenario.tasks": 1000,
    "scenario.max_classes": 10_000,
    "scenario.rounds_per_task": _ROUNDS,
    "scenario.rounds": _ROUNDS,
    "scenario.stagger": _ROUNDS,
    "scenario.dirichlet": 10**9,
    "fairness.pair_threshold": 2,  # two changes in accuracy differ by no more
    "fairness.trend_window": _ROUNDS,
    "faults.timeout": _SECONDS,
    "faults.query_timeout": _SECONDS,
    "faults.join_timeout": _SECONDS,
    "faults.retry_pause": _SECONDS,
    "poll_seconds": _SECONDS,
    "min_count": 10**9,
    "faults.retries": 1000,
    "faults.max_reply_mb": 10**9,
}
CLIENT_TASKS = 1_000_000  # a simulation plans them all before it starts


def check_limits(config: Config, keys: Container[str] = LIMITS) -> None:
    for key, limit in LIMITS.items():
        value = reduce(getattr, key.split("."), config)
        if key in keys and isinstance(value, int | float) and value > limit:
            raise UserError(f"{key} is {value}, and the limit is {limit:,}; lower it")
    if "scenario.tasks" not in keys:
        return
    scenario = config.scenario
    for other, size, limit in (
        ("clients", scenario.clients * scenario.tasks, CLIENT_TASKS),
        ("rounds_per_task", scenario.total_rounds, _ROUNDS),
    ):
        if size > limit:
            raise UserError(
                f"scenario.tasks times scenario.{other} is {size:,}, "
                f"and the limit is {limit:,}; lower one of them"
            )
