"""This module holds a client's turn that replaces the kept generator of one of its tasks."""

from collections.abc import Callable
from dataclasses import replace

from continual.methods.base import Job, Trained
from continual.methods.fedcil.state import KeptClient, KeptGlobal, KeptUpdate
from continual.state import Arrays, State

# A correction has one round in which to do what a task's several rounds did.
TURNS = 8


def corrected(job: Job, train: Callable[[Job], Trained], untrained_critic: Arrays) -> Trained:
    """Return the result of training a new GAN on the job's data alone.

    The server's critic and samples hold what the wrong data taught, so neither is used.

    Args:
        job: the turn that corrects a task.
        train: takes an ordinary turn.
        untrained_critic: the weights that the new GAN's critic starts from.
    """
    critic, state = untrained_critic, State()
    for turn in range(1, TURNS + 1):
        shared = KeptGlobal(critic).pack()
        trained = train(replace(job, round=turn, shared=shared, state=state, corrects=False))
        critic, state = KeptUpdate.of(trained.update).critic, trained.state
    return replace(trained, state=_state_after(KeptClient.of(job.state), KeptClient.of(state)))


def _state_after(held: KeptClient, new: KeptClient) -> State:
    """Return the client's state, which has the generator of the later of these two's tasks."""
    if held.task == new.task:
        return replace(new, older=held.older).pack()
    earlier, later = (new, held) if new.task < held.task else (held, new)
    return replace(later, older=sorted({*held.older, *earlier.classes})).pack()
