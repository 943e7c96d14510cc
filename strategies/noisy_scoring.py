"""This is the server's half of scoring under privacy: it asks for what is due, and logs it."""

from collections.abc import Callable, Collection, Iterable, Mapping

import numpy as np

from client_app.protocol.replies import NoisyScores
from client_app.protocol.requests import Wanted
from continual.calibration import Calibration
from continual.calibration_noisy import fit_noisy_calibration
from continual.methods.base import BadUpdate
from continual.privacy.score_shares import PREVIEW, HeldOut
from faircfl.config.schema import Config
from fairness.log import AnyRow, NoisyGroupRow, NoisyRow
from strategies import drift, screening
from strategies.exchange import Delivery
from strategies.federation_state import FederationState, Member
from strategies.noisy_releases import check_scores, enter_period
from strategies.round import Round, Stage
from strategies.schedule import Schedule
from strategies.score_timetable import Due, Timetable
from strategies.scored_period import Scoring

# A calibration also uses the counts that earlier models left, of this many of a client's periods.
RECENT_PERIODS = 6

WantedByClient = Mapping[str, list[Wanted]]
# It sends the model to these clients, and returns what came back.
Ask = Callable[[WantedByClient], Iterable[Delivery]]


class NoisyScoring:
    """This holds no state of its own. Each client's latest counts are in its `Member`.

    Args:
        config: the run's configuration.
        federation: the server's state.
        real_sites: whether the scored log is noisy too. In a simulation only the selector's is.
        schedule: says how a period ends.
    """

    def __init__(
        self, config: Config, federation: FederationState, real_sites: bool, schedule: Schedule
    ) -> None:
        self._config, self._federation = config, federation
        self._real_sites, self._schedule = real_sites, schedule

    def evaluate(self, round_: Round, ask: Ask) -> None:
        """Ask for the scorings that are due, and add all clients' latest counts to the record."""
        config, timetable, members = self._config, self._timetable(round_), self._federation.members
        splits = {config.steer_on, config.evaluate_on} if self._real_sites else {config.steer_on}
        wants_bins = self._real_sites and len(self._labels) == 2  # for AUROC
        clients = sorted(round_.present.keys() - round_.uncalibrated)
        wanted: dict[str, list[Wanted]] = {}
        for client in clients:
            wanted[client] = []
            for split in sorted(splits):
                due = timetable.scorings(members[client], split)
                if wants_bins and split == config.evaluate_on:
                    for task, purposes in timetable.bins(members[client], split).items():
                        due[task] = due.get(task, []) + purposes
                wanted[client] += _wanted(split, due)
        failed, _ = self._collect(round_, wanted, ask, "evaluate")
        for client in clients:
            if client not in failed:
                round_.record.steering_rows += self._rows(round_, client, config.steer_on)
                if self._real_sites:
                    round_.record.rows += self._rows(round_, client, config.evaluate_on)

    def calibrate(
        self, round_: Round, clients: Collection[str], ask: Ask, with_offsets: bool
    ) -> Calibration | None:
        """Return the shared model's calibration, or None if the noise leaves it in doubt."""
        timetable, members = self._timetable(round_), self._federation.members
        wanted = {
            client: _wanted("validation", timetable.bins(members[client], "validation"))
            for client in sorted(clients)
        }
        round_.uncalibrated, _ = self._collect(round_, wanted, ask, "evaluate")
        usable = [
            period.bins
            for client in wanted
            for task, period in sorted(members[client].scores.get("validation", {}).items())
            if period.bins
            and (
                period.bins.round == round_.record.round
                or task > members[client].task - RECENT_PERIODS
            )
        ]
        if not usable:
            return None
        counts = np.sum([each.values for each in usable], axis=0)
        deviation = float(np.linalg.norm([each.deviation for each in usable]))
        return fit_noisy_calibration(counts, deviation, len(self._labels), with_offsets)

    def preview(self, round_: Round, clients: Collection[str], ask: Ask) -> None:
        """Record how the model does on these clients' new periods, and warn of any clear drop."""
        members, split = self._federation.members, self._config.evaluate_on
        if split != "test":  # only the test rows have a share for previews
            return
        wanted = {c: _wanted(split, {members[c].task: [PREVIEW]}) for c in sorted(clients)}
        for client, preview in self._collect(round_, wanted, ask, "preview")[1].items():
            member = members[client]
            round_.previewed.add(client)
            if member.period not in self._federation.periods:
                round_.record.previews[client] = _as_record(member, preview)
            periods = member.scores[split]
            earlier = [each.scoring for each in periods.values() if each.scoring]
            member.drift += drift.noisy_accuracy_warnings(
                earlier, preview, periods[member.task].names, member.period
            )

    @property
    def _labels(self) -> list[str]:
        assert self._federation.agreement is not None
        return self._federation.agreement.labels

    def _timetable(self, round_: Round) -> Timetable:
        return Timetable(self._config, self._federation, round_, self._schedule.skips_idle_rounds)

    def _collect(
        self, round_: Round, wanted: WantedByClient, ask: Ask, stage: Stage
    ) -> tuple[set[str], dict[str, Scoring]]:
        """Get and enter the releases. Return the clients that failed, and any previews."""
        wanted = {client: each for client, each in wanted.items() if each}
        record, federation = round_.record, self._federation
        failed, previews = set(wanted), {}
        for client, answer, _ in screening.answers(ask(wanted), NoisyScores, record, stage):
            try:
                check_scores(answer, wanted[client], self._labels)
            except BadUpdate as error:
                record.fail(client, stage, str(error))
                continue
            failed.remove(client)
            member = federation.members[client]
            for period in answer.periods:
                if preview := enter_period(member, period, len(federation.models)):
                    previews[client] = preview
        return failed, previews

    def _rows(self, round_: Round, client: str, split: HeldOut) -> list[AnyRow]:
        """Return a client's latest counts of all its periods, deleted ones too, as a log's rows."""
        record, member = round_.record, self._federation.members[client]
        turn = (record.round, client, member.task, client in record.trained)
        rows: list[AnyRow] = []
        for _, period in sorted(member.scores.get(split, {}).items()):
            if scoring := period.scoring:
                noise = (scoring.score_noise, scoring.total_noise, scoring.round == record.round)
                rows += [
                    NoisyGroupRow(*turn, name, correct, total, group, *noise)
                    if self._config.has_groups
                    else NoisyRow(*turn, name, correct, total, *noise)
                    for name, group, correct, total in scoring.cells
                ]
        return rows


def _wanted(split: HeldOut, due: Due) -> list[Wanted]:
    return [Wanted(task=task, split=split, purposes=each) for task, each in sorted(due.items())]


def _as_record(member: Member, preview: Scoring) -> dict[str, object]:
    """Return a preview as `RoundRecord.previews` has it, with each class's groups summed."""
    counts, noise = {}, {}
    for name in dict.fromkeys(cell.name for cell in preview.cells):
        cells = [(cell.correct, cell.total) for cell in preview.cells if cell.name == name]
        counts[name], scale = screening.summed(cells), len(cells) ** 0.5
        noise[name] = (scale * preview.score_noise, scale * preview.total_noise)
    return {"period": member.period, "counts": counts, "noise": noise}
