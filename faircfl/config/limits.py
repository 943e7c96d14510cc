"""These are the largest values that a new run accepts. A stored run keeps what it began with."""

from collections.abc import Container
from operator import attrgetter

from faircfl.config.schema import Config
from faircfl.core.errors import UserError

_ROUNDS = 1_000_000
_SECONDS = 10**9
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
    "scenario.class_skew": 10,
    "scenario.samples_per_class": 10**9,
    "scenario.size_spread": 10,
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
MAX_CLIENT_TASKS = 1_000_000  # of all clients together; a simulation plans them before it starts


def check_limits(config: Config, keys: Container[str] = LIMITS) -> None:
    """Refuse a value that is over its limit. Only `keys` are checked, which by default are all."""
    for key, limit in LIMITS.items():
        value = attrgetter(key)(config)
        if key in keys and value is not None and value > limit:
            raise UserError(f"{key} is {value}, and the limit is {limit:,}; lower it")
    if "scenario.tasks" in keys:
        scenario = config.scenario
        _check_product("clients", scenario.clients * scenario.tasks, MAX_CLIENT_TASKS)
        _check_product("rounds_per_task", scenario.total_rounds, _ROUNDS)


def _check_product(factor: str, product: int, limit: int) -> None:
    if product > limit:
        raise UserError(
            f"scenario.tasks times scenario.{factor} is {product:,}, "
            f"and the limit is {limit:,}; lower one of them"
        )
