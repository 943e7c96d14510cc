"""One run's figures, and all that a reader should know before trusting them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from continual.data.names import listed, natural_key
from faircfl.core.errors import UserError
from fairness import Audit, Metric
from fairness.bins import DETECTION_METRICS, Detection, detection, usual_positive
from fairness.figures import BUILT_IN
from server_app.results.untrained import reasons
from server_app.store.records import Final
from server_app.store.stored_run import ROUNDS_FILE, StoredRun

STEERED_ON_TEST = "Steered on the test data that scores it (steer_on=test)"
SCORED_ON_VALIDATION = "Scored on validation data, not test data (evaluate_on=validation)"
STEERING_LOG = "Scored on validation data, which also steered the run"


def mark_of(config: Mapping[str, Any]) -> str | None:
    """What every table of this run must say, if its scores are not from unseen test data."""
    if config.get("evaluate_on") == "validation":
        return SCORED_ON_VALIDATION
    return STEERED_ON_TEST if config.get("steer_on") == "test" else None


@dataclass(frozen=True, eq=False)
class Results:
    """An audit, with the run folder that its log came from if there is one.

    `wanted_positive` is the label that sensitivity and precision are about, if the user chose one.
    `is_steering_log` says that the audit is of a run's validation log, taken by itself.
    """

    audit: Audit
    stored: StoredRun | None = None
    wanted_positive: str | None = None
    is_steering_log: bool = False

    @property
    def mark(self) -> str | None:
        if self.is_steering_log:
            return STEERING_LOG
        return mark_of(self.stored.config) if self.stored else None

    @cached_property
    def final(self) -> Final:
        return self.stored.final() if self.stored else Final()

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        return self.stored.rounds() if self.stored else []

    @cached_property
    def partition(self) -> pd.DataFrame | None:
        return self.stored.partition() if self.stored else None

    @cached_property
    def positive(self) -> str | None:
        """The positive one of two labels. None unless every client has sent score bins."""
        labels, bins = self.final.labels, self.final.bins
        if len(labels) != 2 or not bins or set(self.audit.clients.index) - bins.keys():
            return None
        if self.wanted_positive in labels:
            return self.wanted_positive
        return usual_positive(labels, bins.values())

    def detection(self, client: str | None = None) -> Detection:
        """Of one client's test samples, or of everybody's together."""
        if self.positive is None:
            return Detection(None, None, None)
        clients = [client] if client else self.audit.clients.index
        bins = [self.final.bins[name] for name in clients]
        return detection(bins, self.final.labels.index(self.positive))

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """How each of `figures` is printed."""
        stored = {name: metric for name, (metric, _) in self.final.metrics.items()}
        return BUILT_IN | DETECTION_METRICS | stored | dict(self.audit.metrics)

    @cached_property
    def figures(self) -> dict[str, float | None]:
        """A metric that the run stored is computed again only if the audit has its function."""
        stored = {name: value for name, (_, value) in self.final.metrics.items()}
        return self.detection()._asdict() | stored | self.audit.figures

    @cached_property
    def own_label_counts(self) -> pd.DataFrame | None:
        """`audit.final`, had each client chosen only among the labels that it has met."""
        rows, own = self.audit.final, self.final.own
        correct = [
            own.get(c, {}).get(n) for c, n in zip(rows["client"], rows["class"], strict=True)
        ]
        return None if None in correct else rows.assign(correct=correct)

    @cached_property
    def periods(self) -> pd.DataFrame:
        """Each period's accuracy before any training on it, and on the same samples at the end."""
        rows = [
            (preview["period"], client, name, *counts)
            for record in self.records
            for client, preview in record.get("previews", {}).items()
            for name, counts in preview["counts"].items()
        ]
        before = pd.DataFrame(rows, columns=["period", "client", "class", "before", "samples"])
        last = self.audit.final.groupby(["client", "class"])["correct"].sum()
        both = before.join(last.rename("at_end"), on=["client", "class"], how="inner")
        sums = both.groupby("period")[["samples", "before", "at_end"]].sum()
        sums[["before", "at_end"]] = sums[["before", "at_end"]].div(sums["samples"], axis=0)
        return sums.loc[sorted(sums.index, key=natural_key)]

    @cached_property
    def warnings(self) -> dict[str, str]:
        """Each warning under its kind, which is the same in every run that has it."""
        try:
            found = dict(self._faults())
        except (KeyError, TypeError) as error:
            path = self.stored.path / ROUNDS_FILE if self.stored else ROUNDS_FILE
            raise UserError(f"{path} is damaged: {error!r}") from None
        found |= self._gaps_in_the_data()
        notes = self.stored.status.notes if self.stored else ()
        about_data = [note.text for note in notes if note.is_warning]
        found |= {f"data {at}": note for at, note in enumerate(about_data)}
        return found | self.audit.doubts

    def _faults(self) -> Iterator[tuple[str, str]]:
        if skipped := [record["round"] for record in self.records if record.get("skipped")]:
            yield (
                "skipped",
                f"{len(skipped):,} of {len(self.records):,} rounds were skipped for lack of "
                f"usable updates: {listed(skipped, 5)}.",
            )
        kinds: dict[str, list[str]] = {}
        for record in self.records:
            for failure in record.get("failures", ()):
                cause = failure["cause"].removeprefix("rejected: ")
                kind = "Rejected updates" if failure["kind"] == "rejected" else "Other failures"
                text = f"{failure['client']} in round {record['round']} ({cause})"
                kinds.setdefault(kind, []).append(text)
        for kind, texts in kinds.items():
            yield kind, f"{kind}: {len(texts):,}. The first was {texts[0]}."

    def _gaps_in_the_data(self) -> Iterator[tuple[str, str]]:
        if untrained := self._untrained():
            yield "untrained", untrained
        if self.stored is None:
            return
        config = self.stored.config
        scenario = config.get("scenario", {})
        if scenario.get("dirichlet") and not scenario["deal_tests"]:
            yield (
                "undealt",
                "Clients train on unequal shares, but each is tested on all test samples of its "
                "classes (scenario.deal_tests=false), so they look more alike than they are.",
            )
        if self.partition is None:
            return
        if absent := sorted(set(self.partition["client"]).difference(self.audit.clients.index)):
            yield "absent", f"Never evaluated, and so in no figure: {listed(absent, 5)}."
        sizes = self.partition.groupby(["client", "task"])["validation"].sum(min_count=1)
        if config["steer_on"] != config.get("evaluate_on") and (bare := int((sizes == 0).sum())):
            yield (
                "no validation",
                f"Tasks without validation samples: {bare:,} of {len(sizes):,}. The selector saw "
                "their training accuracy instead.",
            )

    def _untrained(self) -> str | None:
        """The clients' tasks in which they never trained."""
        keys = ["client", "task"]
        turns = self.audit.history.groupby(keys)["selected"].any()
        if self.partition is None or self.stored is None:
            missed, total, samples = turns.index[~turns], len(turns), ""
        else:
            sizes = self.partition.groupby(keys)["train"].sum()
            missed, total = sizes.index.difference(turns.index[turns]), len(sizes)
            if len(missed):  # a client without test samples is in the selector's log only
                seen = self.stored.steering_log()
                missed = missed.difference(pd.MultiIndex.from_frame(seen[seen["selected"]][keys]))
            samples = f", which hold {sizes[missed].sum():,} of {sizes.sum():,} training samples"
        if not len(missed):
            return None
        head = f"Never trained on: {len(missed):,} of the clients' {total:,} tasks{samples}"
        if self.stored is not None:
            return f"{head}. {reasons(missed, self.stored)}"
        return f"{head}: {listed((f'task {task} of {client}' for client, task in missed), 3)}."


def check_positive(wanted: str | None, runs: list[Results]) -> None:
    """Refuses a choice of the positive label that none of the runs could follow."""
    if wanted is not None and all(run.positive != wanted for run in runs):
        labels = next((run.final.labels for run in runs if run.positive), None)
        cause = "it needs a finished run with two labels"
        if labels:
            cause = f"the labels are {' and '.join(map(repr, labels))}"
        raise UserError(f"--positive {wanted!r} fits no run: {cause}")
