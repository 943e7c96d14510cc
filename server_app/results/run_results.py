"""This module gathers one run's figures, and all that a reader should know to trust them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from continual.data.names import listed, natural_key
from faircfl.core.errors import UserError
from fairness import Audit, Metric
from fairness.bins import DETECTION_METRICS, Detection, detection, usual_positive
from fairness.doubts import Doubt
from fairness.figures import BUILT_IN
from fairness.noise import is_noisy
from server_app.results.held_out_figures import HELD_OUT_METRICS, mean_figures
from server_app.results.noisy_periods import noisy_periods
from server_app.results.privacy_statement import Statement, statement_of
from server_app.results.untrained import reasons
from server_app.store.records import Final
from server_app.store.stored_run import ROUNDS_FILE, StoredRun

STEERED_ON_TEST = "Steered on the test data that scores it (steer_on=test)"
SCORED_ON_VALIDATION = "Scored on validation data, not test data (evaluate_on=validation)"
STEERING_LOG = "Scored on validation data, which also steered the run"
GAP_LOST_IN_NOISE = (
    "No label has two groups whose counts stand clear of the privacy noise, so no gap between "
    "groups is given."
)
SHARED_MODEL_ONLY = (
    "The counts hold privacy noise, and are of the shared model only: a personal model that is "
    "fitted to a site's exact rows is scored only at that site"
)


def caveat_of(config: Mapping[str, Any]) -> str | None:
    """Return what every table of a run must say, if its scores are not from unseen test data."""
    if config.get("evaluate_on") == "validation":
        return SCORED_ON_VALIDATION
    return STEERED_ON_TEST if config.get("steer_on") == "test" else None


@dataclass(frozen=True, eq=False)
class Results:
    """Results are a log's audit, together with what its run folder adds.

    Attributes:
        audit: the scores of the log.
        stored: the run folder that the log came from, if any.
        wanted_positive: the label that sensitivity and precision are about, if the user chose one.
        is_steering_log: whether the log is a run's validation log, taken by itself.
    """

    audit: Audit
    stored: StoredRun | None = None
    wanted_positive: str | None = None
    is_steering_log: bool = False

    @property
    def caveat(self) -> str | None:
        """This is the caption of every table, if the scores are not from unseen test data."""
        if self.is_steering_log:
            return STEERING_LOG
        return caveat_of(self.stored.config) if self.stored else None

    @cached_property
    def privacy(self) -> Statement | None:
        """This is the run's privacy statement. A log that came without a run's folder has none."""
        if self.stored is None:
            return None
        status = self.stored.status
        return statement_of(status.privacy, "server" if status.real_sites else "simulation")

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
        """This is the positive one of two labels, or None unless every client sent score bins."""
        labels, bins = self.final.labels, self.final.bins
        if len(labels) != 2 or not bins or set(self.audit.clients.index) - bins.keys():
            return None
        if self.wanted_positive in labels:
            return self.wanted_positive
        return usual_positive(labels, bins.values())

    def detection(self, client: str | None = None) -> Detection:
        """Return sensitivity, precision and AUROC, for one client or for all together."""
        if self.positive is None:
            return Detection(None, None, None)
        clients = [client] if client else self.audit.clients.index
        bins = [self.final.bins[name] for name in clients]
        noise = math.hypot(*(self.final.bins_noise.get(name, 0.0) for name in clients))
        return detection(bins, self.final.labels.index(self.positive), noise)

    @cached_property
    def metrics(self) -> dict[str, Metric]:
        """These say how each of `figures` is titled and printed."""
        stored = {name: metric for name, (metric, _) in self.final.metrics.items()}
        held_out = HELD_OUT_METRICS if self.final.held_out else {}
        return BUILT_IN | DETECTION_METRICS | held_out | stored | dict(self.audit.metrics)

    @cached_property
    def figures(self) -> dict[str, float | None]:
        """These are all figures by name, each None where it is undefined.

        A metric that the run stored is computed again only if the audit has its function.
        """
        stored = {name: value for name, (_, value) in self.final.metrics.items()}
        held_out = mean_figures([*self.final.held_out.values()]) if self.final.held_out else {}
        return self.detection()._asdict() | held_out | stored | self.audit.figures

    @cached_property
    def own_label_counts(self) -> pd.DataFrame | None:
        """This is `audit.final` had each client chosen only among its own labels, if known."""
        rows, own = self.audit.final, self.final.own
        keys = zip(rows["client"], rows["class"], strict=True)
        correct = [own.get(client, {}).get(label) for client, label in keys]
        return None if None in correct else rows.assign(correct=correct)

    @cached_property
    def periods(self) -> pd.DataFrame:
        """This has each period's `samples`, and accuracy on them `before` training and `at_end`.

        With privacy noise, each accuracy also has the bounds of its interval, such as `before_low`.
        """
        if is_noisy(self.audit.log):
            return noisy_periods(self.records, self.audit.final)
        rows = []
        for record in self.records:
            for client, preview in record.get("previews", {}).items():
                for label, (correct, samples) in preview["counts"].items():
                    rows.append((preview["period"], client, label, correct, samples))
        before = pd.DataFrame(rows, columns=["period", "client", "class", "before", "samples"])
        last = self.audit.final.groupby(["client", "class"])["correct"].sum()
        both = before.join(last.rename("at_end"), on=["client", "class"], how="inner")
        sums = both.groupby("period")[["samples", "before", "at_end"]].sum()
        sums[["before", "at_end"]] = sums[["before", "at_end"]].div(sums["samples"], axis=0)
        return sums.loc[sorted(sums.index, key=natural_key)]

    @cached_property
    def warnings(self) -> dict[str, str]:
        """These are the reasons for doubt, each under a key that is the same in every run."""
        try:
            found = dict(self._faults())
        except (KeyError, TypeError) as error:
            path = self.stored.path / ROUNDS_FILE if self.stored else ROUNDS_FILE
            raise UserError(f"{path} is damaged: {error!r}") from None
        found |= self._gaps_in_the_data()
        notes = self.stored.status.notes if self.stored else ()
        texts = [note.text for note in notes if note.is_warning]
        found |= {f"data {number}": text for number, text in enumerate(texts)}
        found = found | self.audit.doubts
        if self.audit.intervals and Doubt.NO_LABEL_IN_TWO_GROUPS in found:
            found[Doubt.NO_LABEL_IN_TWO_GROUPS] = GAP_LOST_IN_NOISE
        return found

    def _faults(self) -> Iterator[tuple[str, str]]:
        """Yield the keys and warnings for skipped rounds and for failures."""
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
        """Yield the keys and warnings for data that was not trained on, scored or steered by."""
        if untrained := self._untrained():
            yield "untrained", untrained
        if self.stored is None:
            return
        config = self.stored.config
        scenario = config.get("scenario", {})
        yield from self._held_out_gaps(scenario.get("held_out"), config)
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
        lacking = int((sizes == 0).sum())
        # Under privacy the training rows have no budget left, so the selector sees only noise.
        is_private = config.get("privacy", {}).get("epsilon") is not None
        if lacking and config["steer_on"] != config.get("evaluate_on"):
            yield (
                "no validation",
                f"Tasks without validation samples: {lacking:,} of {len(sizes):,}. The selector "
                f"saw {'only noise' if is_private else 'their training accuracy'} instead.",
            )

    def _held_out_gaps(
        self, names: list[str] | None, config: Mapping[str, Any]
    ) -> Iterator[tuple[str, str]]:
        """Yield the keys and warnings for held-out clients that were not scored, or not fairly."""
        if names and (config["train_alone"] or config["evaluate_on"] == "validation"):
            cause = "no model is shared" if config["train_alone"] else "they are test data"
            yield (
                "held out",
                f"The held-out clients are not scored, as {cause}: {listed(names, 5)}.",
            )
        for name, scores in self.final.held_out.items():
            if scores.untrained:
                yield (
                    f"held out {name}",
                    f"{scores.untrained:,} of the {scores.rows:,} rows of {name}, which is held "
                    "out, have a label that the model never trained on, and count as wrong.",
                )

    def _untrained(self) -> str | None:
        """Return the warning about the clients' tasks in which they never trained, if any."""
        keys = ["client", "task"]
        was_trained = self.audit.history.groupby(keys)["selected"].any()
        if self.partition is None or self.stored is None:
            missed, total, samples = was_trained.index[~was_trained], len(was_trained), ""
        else:
            sizes = self.partition.groupby(keys)["train"].sum()
            missed, total = sizes.index.difference(was_trained.index[was_trained]), len(sizes)
            if len(missed):  # a client without test samples is in the selector's log only
                log = self.stored.steering_log()
                missed = missed.difference(pd.MultiIndex.from_frame(log[log["selected"]][keys]))
            samples = f", which hold {sizes[missed].sum():,} of {sizes.sum():,} training samples"
        if not len(missed):
            return None
        head = f"Never trained on: {len(missed):,} of the clients' {total:,} tasks{samples}"
        if self.stored is not None:
            return f"{head}. {reasons(missed, self.stored, self.audit.history)}"
        return f"{head}: {listed((f'task {task} of {client}' for client, task in missed), 3)}."


def check_positive(wanted: str | None, runs: list[Results]) -> None:
    """Refuse a choice of the positive label that none of the runs could follow."""
    if wanted is not None and all(run.positive != wanted for run in runs):
        labels = next((run.final.labels for run in runs if run.positive), None)
        cause = "it needs a finished run with two labels"
        if labels:
            cause = f"the labels are {' and '.join(map(repr, labels))}"
        raise UserError(f"--positive {wanted!r} fits no run: {cause}")
