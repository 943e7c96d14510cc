"""This module writes the requests that send a model to the clients, and counts their bytes."""

from collections.abc import Collection, Mapping
from typing import Any

from client_app.protocol.requests import (
    Agreement,
    CalibrateRequest,
    EvaluateRequest,
    PreviewRequest,
    ScoringRequest,
    ScoringTurn,
    TrainingTurn,
    TrainRequest,
    Wanted,
)
from continual.state import State
from strategies.evaluation_logs import EvaluationLogs
from strategies.exchange import Requests
from strategies.federation_state import FederationState
from strategies.roster.base import Roster
from strategies.round import Round
from strategies.schedule import Schedule


class RequestWriter:
    """Each method returns one request for each node, and adds their size to the round's record.

    A node gets the shared arrays once. They are counted once for each client all the same, so
    that the bytes do not depend on the engine.
    """

    def __init__(
        self,
        federation: FederationState,
        agreement: Agreement,
        roster: Roster,
        logs: EvaluationLogs,
        schedule: Schedule,
    ) -> None:
        self._federation, self._agreement = federation, agreement
        self._roster, self._logs, self._schedule = roster, logs, schedule

    def training(self, round_: Round, shared: State, instructions: Mapping[str, State]) -> Requests:
        """Ask the clients in `instructions` to train, each from `shared` and its own entry."""
        round_.record.bytes_down += sum(shared.nbytes + own.nbytes for own in instructions.values())
        turns = {
            client: TrainingTurn(
                task=round_.training[client].task,
                versions=self._federation.members[client].kept_versions,
                instructions=own,
                corrects=client in round_.correcting,
                progress=self._schedule.progress(client, round_.record.round),
            )
            for client, own in instructions.items()
        }
        return {
            node: self._roster.request(
                TrainRequest,
                round_.record.round,
                agreement=self._agreement,
                shared=shared,
                clients={client: turns[client] for client in clients},
            )
            for node, clients in self._roster.by_node(turns).items()
        }

    def scoring(
        self,
        kind: type[PreviewRequest | CalibrateRequest],
        round_: Round,
        model: State,
        asked: Collection[str],
    ) -> Requests:
        """Ask these clients to score `model`: on a new task, or for calibration."""
        return {
            node: self._scoring_request(kind, round_, model, clients)
            for node, clients in self._roster.by_node(asked).items()
        }

    def evaluation(self, round_: Round, model: State, asked: Collection[str]) -> Requests:
        """Ask these clients to score `model` on all the tasks that they have met."""
        requests = {}
        for node, clients in self._roster.by_node(asked).items():
            roll_call = self._roster.next_roll_call(clients, round_.record.round)
            requests[node] = self._scoring_request(
                EvaluateRequest, round_, model, clients, next_roll_call=roll_call
            )
        return requests

    def noisy_scoring(
        self,
        kind: type[ScoringRequest],
        round_: Round,
        model: State,
        wanted: Mapping[str, list[Wanted]],
    ) -> Requests:
        """Ask these clients for some noisy releases on how `model` fares."""
        requests = {}
        for node, clients in self._roster.by_node(wanted).items():
            request = requests[node] = self._scoring_request(kind, round_, model, clients)
            for client, turn in request.clients.items():
                turn.wanted = wanted[client]
            if isinstance(request, EvaluateRequest):
                request.next_roll_call = self._roster.next_roll_call(clients, round_.record.round)
        return requests

    def _scoring_request(
        self,
        kind: type[ScoringRequest],
        round_: Round,
        model: State,
        clients: list[str],
        **more: Any,
    ) -> ScoringRequest:
        round_.record.bytes_down += len(clients) * model.nbytes
        return self._roster.request(
            kind,
            round_.record.round,
            agreement=self._agreement,
            model=model,
            calibrations=self._federation.deciding_calibrations,
            clients={client: self._scoring_turn(round_, client) for client in clients},
            **more,
        )

    def _scoring_turn(self, round_: Round, client: str) -> ScoringTurn:
        return ScoringTurn(
            task=round_.present[client].task,
            versions=self._federation.members[client].kept_versions,
            earlier_tasks=self._logs.earlier_tasks(round_, client),
        )
