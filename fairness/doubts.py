"""This module finds, in a log itself, the reasons to doubt its scores."""

from collections.abc import Iterator
from enum import StrEnum

from faircfl.core.limits import MAX_GROUPS
from fairness.figures import constant_accuracy
from fairness.log import FEW_TEST_SAMPLES, GROUP
from fairness.noise import FRESH, is_noisy
from fairness.tables import LogTables
from fairness.wording import NO_GAP, uncompared_sentence

# A model must beat the best constant answer by this much to count as having learnt.
LEAST_LEAD = 0.01


class Doubt(StrEnum):
    """A doubt is a kind of warning about a log. Code depends on it, and never on the wording."""

    NOT_ABOVE_CONSTANT = "constant"
    TOO_MANY_GROUPS = "many groups"
    NO_LABEL_IN_TWO_GROUPS = "no gap"
    INCOMPLETE_GAP = "incomplete gap"
    SAMPLES_WITHOUT_GROUP = "no group"
    TEST_SETS_MAY_BE_SHARED = "shared"
    FEW_SAMPLES = "few samples"
    STARVED_CLIENTS = "starved"
    MISSING_CLASSES = "partial"
    STANDING_COUNTS = "standing"
    UNSETTLED_BY_NOISE = "unsettled"


def find_doubts(tables: LogTables) -> dict[Doubt, str]:
    """Return a warning for each doubt that the log raises."""
    return dict([*_about_accuracy(tables), *_about_groups(tables), *_about_fairness(tables)])


def _about_accuracy(tables: LogTables) -> Iterator[tuple[Doubt, str]]:
    if is_noisy(tables.final) and (standing := int((~tables.final[FRESH]).sum())):
        yield (
            Doubt.STANDING_COUNTS,
            f"{standing:,} of {len(tables.final):,} client classes were last scored under an "
            "earlier model, so what has changed since is in no figure or interval.",
        )
    accuracy = tables.summary.average_accuracy
    constant = constant_accuracy(tables)
    if accuracy is not None and constant is not None and accuracy < constant + LEAST_LEAD:
        yield (
            Doubt.NOT_ABOVE_CONSTANT,
            f"The average accuracy, {accuracy:.1%}, is not a point above the {constant:.1%} "
            "that always giving the same answer scores.",
        )


def _about_groups(tables: LogTables) -> Iterator[tuple[Doubt, str]]:
    if tables.group_count > MAX_GROUPS:
        yield (
            Doubt.TOO_MANY_GROUPS,
            f"The column group has {tables.group_count:,} values, and the limit is "
            f"{MAX_GROUPS}, so no gap between groups is given.",
        )
        return
    if tables.gap is None:
        if GROUP in tables.log:
            yield Doubt.NO_LABEL_IN_TWO_GROUPS, NO_GAP
        return
    if tables.gap.uncompared:
        yield Doubt.INCOMPLETE_GAP, uncompared_sentence(tables.gap.uncompared)
    ungrouped = tables.final_log.query("group == ''")["total"].sum()
    if ungrouped > 0:
        yield (
            Doubt.SAMPLES_WITHOUT_GROUP,
            f"{ungrouped:,} test samples have no group, and are in no gap.",
        )
    if tables.design is None and _test_sets_are_equally_large(tables):
        yield (
            Doubt.TEST_SETS_MAY_BE_SHARED,
            "All clients have equally many test samples of each class and group. If they are "
            "the same samples, the interval of the gap between groups is too narrow.",
        )


def _about_fairness(tables: LogTables) -> Iterator[tuple[Doubt, str]]:
    if is_noisy(tables.log):
        low, high = (
            tables.rounds[[f"daf_{end}", f"dff_{end}"]].to_numpy() for end in ("low", "high")
        )
        threshold = tables.thresholds.round_threshold
        if unsettled := int(((low < threshold) & (high >= threshold)).sum()):
            yield (
                Doubt.UNSETTLED_BY_NOISE,
                f"The privacy noise could reverse {unsettled:,} of the {(low >= 0).sum():,} "
                "verdicts on rounds by DAF and DFF, so go by their intervals.",
            )
    samples = tables.classes["fewest_samples"]
    few = int((samples < FEW_TEST_SAMPLES).sum())
    if few:
        yield (
            Doubt.FEW_SAMPLES,
            f"{few} of {len(samples)} client classes have fewer than {FEW_TEST_SAMPLES} test "
            f"samples (the fewest is {max(samples.min(), 0)}), so DAF and DFF are mostly noise.",
        )
    clients = tables.clients
    starved = int(((clients["selections"] == 0) & (clients["rounds"] > 0)).sum())
    if starved:
        yield (
            Doubt.STARVED_CLIENTS,
            f"{starved} of {len(clients)} clients never trained. A starved client is "
            "unlike those that train, so its pairs with them tend to count as fair.",
        )
    history = tables.history
    partial = int((history["evaluated"] < history["classes"]).sum())
    if partial:
        yield (
            Doubt.MISSING_CLASSES,
            f"{partial} of {len(history)} evaluations lack a class that the client had "
            "met before, which can hide forgetting. Check for missing rows or a misspelt name.",
        )


def _test_sets_are_equally_large(tables: LogTables) -> bool:
    """Return whether clients share classes, and all have as many samples of each and each group."""
    totals = tables.final_log.groupby(["class", GROUP])["total"]
    return bool(totals.size().max() > 1 and totals.nunique().max() == 1)
