"""This module tells the user when today's reader takes a format-1 run's files differently.

Format 1 took no fingerprints of its data. What it read is known only from its log, which has each
client's classes and the number of samples that were scored for each.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from continual.data.names import listed
from continual.data.types import SplitName, Streams
from faircfl.core.errors import UserError
from faircfl.core.notes import Note, warning
from fairness import parse_log
from server_app.store.migrations.configs import OLD_READER
from server_app.store.migrations.folders import migrated_run


def has_new_reader(folder: Path) -> bool:
    """Return whether the run began under a reader that has since been replaced."""
    return OLD_READER in migrated_run(folder)["replaced"]


@contextmanager
def explaining_new_reader(folder: Path) -> Iterator[None]:
    """Add a likely cause to any refusal of a run's data, if its reader has been replaced."""
    try:
        yield
    except UserError as error:
        if not has_new_reader(folder):
            raise
        raise UserError(
            f"{error}\nThis run began under an earlier release's reader. If its files are as they "
            "were, the cause is that today's reads them differently. The run can still be "
            "reported, and its model still predicts."
        ) from error.__cause__


def reader_warnings(folder: Path, round_: int, streams: Streams, split: SplitName) -> list[Note]:
    """Return warnings about data that has no fingerprints, if its reader has been replaced.

    Args:
        folder: the run folder.
        round_: its last committed round.
        streams: its data, as today's reader takes it.
        split: the samples that its log counts.
    """
    if not has_new_reader(folder):
        return []
    data = (folder / "evaluations.csv").read_bytes()
    log = parse_log(data[: data.rfind(b"\n") + 1])  # a kill may have cut the last line short
    log = log[log["round"] <= round_]
    # The old reader gave no warnings, and some of today's are about what it misread.
    warnings = [note for note in streams.notes if note.kind == "warning"]
    if changes := list(_changed_counts(log, streams, split)):
        warnings.append(
            warning(
                f"Today's reader finds other {split} samples than the release that began this run: "
                f"{listed(changes, 5)}. The model may have trained on samples that are now held "
                "out, and scores from before and after are not comparable."
            )
        )
    return warnings


def _changed_counts(log: pd.DataFrame, streams: Streams, split: SplitName) -> Iterator[str]:
    """Describe each class of which a client has more or fewer samples than it last logged."""
    for client in sorted(set(log["client"]).intersection(streams.clients)):
        rows = log[log["client"] == client]
        last = rows[rows["round"] == rows["round"].max()]
        before = Counter(dict(zip(last["class"], last["total"], strict=True)))
        now = Counter[str]()
        for task in streams.tasks(client)[: last["task"].max()]:
            for part in task:
                now[part.logged_as] += part.count(split)
        for label in sorted(before | now):
            if before[label] != now[label]:
                yield f"{label} at {client} had {before[label]} and has {now[label]}"
