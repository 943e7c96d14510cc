"""This module settles who trains in a round: it asks the selector, and tells it the outcome."""

from continual.runtime.seeding import numpy_generator
from faircfl.config import plugins
from faircfl.config.schema import Config
from fairness import Tracker
from strategies.every_task import with_every_task
from strategies.federation_state import FederationState
from strategies.round import Round
from strategies.schedule import Schedule
from strategies.selectors.base import Candidate, Outcome, Pick, SelectionContext, Selector
from strategies.selectors.checks import checked_picks, checked_state


class Turns:
    """This class gives out turns as the selector picks, unless a task would go unlearnt.

    Args:
        config: the run's configuration, which names the selector.
        federation: the server's state, which holds the selector's.
        schedule: says who may train, and who must.
        history: the scores that the selector may see.
    """

    def __init__(
        self, config: Config, federation: FederationState, schedule: Schedule, history: Tracker
    ) -> None:
        self._selector: Selector = plugins.load(config, "strategy")
        self._config, self._federation = config, federation
        self._schedule, self._history = schedule, history

    def assign(self, round_: Round) -> None:
        """Note in the round who trains in this attempt, on which task, and why."""
        record, members = round_.record, self._federation.members
        context = SelectionContext(
            round=record.round,
            history=self._history,
            candidates=self._schedule.candidates(round_),
            count=self._config.scenario.clients_per_round,
            rng=numpy_generator(self._config.seed, "selection", record.round, record.attempts),
            losses=self._federation.losses,
        )
        picks, round_.selector_state = checked_picks(
            self._selector, context, self._federation.selector, round_.present
        )
        able = [pick for pick in picks if members[pick.client].can_train]
        picks = with_every_task(able, self._schedule.deadlines(round_), context.count, context.rng)
        record.picks, round_.training, round_.correcting = [], {}, set()
        for client, reason in picks:
            task = round_.present[client]
            if corrections := members[client].corrections:  # they come before the current task
                revision = corrections[0]
                task = Candidate(client, revision.task, (*revision.labels,), revision.samples)
                reason = f"its period {revision.period} has changed, and is learnt anew"
                round_.correcting.add(client)
            record.picks.append(Pick(client, reason))
            round_.training[client] = task

    def tell_outcome(self, round_: Round) -> None:
        """Let the selector learn from a round that has been scored."""
        trained = [round_.training[client] for client in round_.record.trained]
        outcome = Outcome(round_.record.round, self._history, trained)
        federation = self._federation
        federation.selector = checked_state(self._selector, outcome, federation.selector)
