"""This module has the clients score the model: before a period, at its end, and under privacy."""

from collections.abc import Collection
from functools import partial
from typing import Protocol

from client_app.protocol.replies import Margins
from client_app.protocol.requests import (
    Agreement,
    CalibrateRequest,
    EvaluateRequest,
    PreviewRequest,
    ScoringRequest,
)
from continual.methods.base import Method, Setup
from continual.state import State
from faircfl.config.schema import Config
from strategies import previews
from strategies.calibration import (
    clients_to_calibrate,
    fit_calibrations,
    may_change_answers,
    usable_margins,
)
from strategies.exchange import Delivery, Exchange, Requests
from strategies.federation_state import FederationState
from strategies.noisy_scoring import NoisyScoring, WantedByClient
from strategies.requests import RequestWriter
from strategies.roster.base import Roster
from strategies.round import Round
from strategies.schedule import Schedule


class Run(Protocol):
    """These are the parts of the strategy that scoring reads, as they stand at each call."""

    config: Config
    federation: FederationState
    schedule: Schedule
    roster: Roster
    agreement: Agreement
    method: Method
    setup: Setup
    server: State


class Scoring:
    """This class asks the clients to score the current model, and records their answers.

    Attributes:
        is_only_noisy: whether exact counts are never asked for, as at private sites. A private
            simulation has both kinds.
    """

    def __init__(
        self, run: Run, requests: RequestWriter, exchange: Exchange, real_sites: bool
    ) -> None:
        self._run, self._requests, self._exchange = run, requests, exchange
        self._config, self._federation, self._real_sites = run.config, run.federation, real_sites
        self._noisy = NoisyScoring(run.config, run.federation, real_sites, run.schedule)
        self.is_only_noisy = real_sites and run.config.epsilon is not None

    def ask(self, round_: Round, requests: Requests) -> list[Delivery]:
        """Send some requests to score, and count the wait as the round's time of evaluation."""
        with round_.record.timing("evaluate"):
            return self._exchange.ask(requests, self._config.faults.timeout)

    def preview(self, round_: Round) -> None:
        """Have each client that begins a period score it with the model as it stands."""
        asked = previews.clients_due(round_, self._federation)
        if not (asked and self._run.agreement.known):
            return
        if self.is_only_noisy:
            self._noisy.preview(round_, asked, partial(self._ask_noisily, PreviewRequest, round_))
        else:
            deliveries = self._ask_exactly(PreviewRequest, round_, asked)
            previews.record_previews(round_, self._federation, deliveries, self._run.setup.capacity)

    def evaluate_noisily(self, round_: Round) -> None:
        """Add to the round the noisy rows that the timetable of scores allows."""
        self._noisy.evaluate(round_, partial(self._ask_noisily, EvaluateRequest, round_))

    def calibrate(self, round_: Round) -> None:
        """Fit the model's calibrations. A client that fails here is not asked again this round."""
        federation, method, setup = self._federation, self._run.method, self._run.setup
        unflagged = round_.present.keys() - federation.flagged  # whose counts cannot mislead
        asked = clients_to_calibrate(unflagged, setup.capacity, self._config.seed)
        with_offsets = may_change_answers(self._config, method, setup.spec)
        federation.calibrations = {}
        if self._config.epsilon:  # a personal model's scores never leave a real site
            ask = partial(self._ask_noisily, CalibrateRequest, round_)
            sharing = asked if method.has_shared_model else set()
            if found := self._noisy.calibrate(round_, sharing, ask, with_offsets):
                federation.calibrations = {"shared": found}
            if method.personal and not self._real_sites:
                # Without offsets it changes no answer, and is sent to no client.
                margins = [*self._exact_margins(round_, asked).values()]
                exact = fit_calibrations(margins, federation.members, with_offsets=False)
                if "personal" in exact:
                    federation.calibrations["personal"] = exact["personal"]
            return
        usable = self._exact_margins(round_, asked)
        round_.uncalibrated = asked - usable.keys()
        federation.calibrations = fit_calibrations(
            [*usable.values()], federation.members, with_offsets
        )

    def _exact_margins(self, round_: Round, asked: set[str]) -> dict[str, Margins]:
        deliveries = self._ask_exactly(CalibrateRequest, round_, asked)
        return usable_margins(deliveries, round_.record, self._run.setup.capacity)

    def _ask_exactly(
        self, kind: type[PreviewRequest | CalibrateRequest], round_: Round, clients: Collection[str]
    ) -> list[Delivery]:
        model = self._run.method.release(self._run.server)
        return self.ask(round_, self._requests.scoring(kind, round_, model, clients))

    def _ask_noisily(
        self, kind: type[ScoringRequest], round_: Round, wanted: WantedByClient
    ) -> list[Delivery]:
        if not wanted:
            return []
        model = self._run.method.release(self._run.server)
        deliveries = self.ask(round_, self._requests.noisy_scoring(kind, round_, model, wanted))
        self._run.roster.keep_early_answers(deliveries, round_.record.round)
        return deliveries
