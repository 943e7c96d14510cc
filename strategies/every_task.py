"""This rule overrules the selector where a client's task would otherwise never be learnt."""

from collections.abc import Mapping, Sequence

import numpy as np

from strategies.selectors.base import Pick

REASON = "its task would otherwise not be learnt in time (scenario.learn_every_task)"


def with_every_task(
    picks: Sequence[Pick], deadlines: Mapping[str, int], count: int, rng: np.random.Generator
) -> list[Pick]:
    """Return the selector's picks, with as few changes as let every client meet its deadline.

    Args:
        picks: the selector's, of which the last are the first to give way.
        deadlines: the clients that have a task to learn, each with its rounds left, this one too.
        count: how many picks this round and each later one may have.
        rng: breaks ties between clients.
    """
    chosen = {pick.client: pick for pick in picks}
    names = sorted(deadlines)
    shuffled = [names[at] for at in rng.permutation(len(names))]
    # Of two clients with the same deadline, the one that the selector has picked comes first.
    queue = sorted(shuffled, key=lambda name: (deadlines[name], name not in chosen))
    needed: list[str] = []
    for rounds in sorted(set(deadlines.values())):
        due = [name for name in queue if deadlines[name] <= rounds and name not in needed]
        due.sort(key=lambda name: name not in chosen)
        needed += due[: max(len(due) - count * (rounds - 1), 0)]
    room = max(count, len(picks))
    needed = needed[:room]
    optional = [pick for pick in picks if pick.client not in needed][: room - len(needed)]
    kept = [pick for pick in picks if pick.client in needed or pick in optional]
    return kept + [Pick(name, REASON) for name in needed if name not in chosen]
