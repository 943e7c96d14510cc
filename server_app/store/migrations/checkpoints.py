"""This module brings the values in checkpoints and model files to format 3. No array changes."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd

from faircfl.config.sources import is_users_own
from faircfl.core.notes import Note, warning
from fairness import parse_log
from server_app.store.migrations.configs import OLD_READER, OLD_SELECTOR, Json
from server_app.store.migrations.folders import migrated_run
from server_app.store.migrations.json_files import with_typed_notes

_SELECTOR_CHANGES = {
    "faircfl.FairFedCs": (
        "It judges a turn by the client's share in the change of each class's accuracy, and not by "
        "the federation's mean. Reputations and queues carry over."
    ),
    "faircfl.Oort": (
        "It goes by the training loss and not the error rate, caps a client's size, explores for "
        "fewer rounds, and measures strategy.cutoff from the best client without a place."
    ),
    "faircfl.PowerOfChoice": (
        "It goes by the training loss and not the error rate, and rounds the shortlist's default "
        "length up."
    ),
}


def migrate_checkpoint(values: Json, folder: Path) -> Json:
    """Return a checkpoint's values in format 3.

    Args:
        values: as they were stored. The logs must have been checked against them.
        folder: the run folder, whose logs supply what old checkpoints lack.
    """
    if "format" in values:  # formats 1 and 2 stated theirs only in run.json
        return values
    federation = with_typed_notes(with_typed_notes(values["ledger"], "notes"), "events")
    run, logs = migrated_run(folder), _committed_logs(values["logs"], folder)
    federation = _with_learnt_tasks(federation, pd.concat(logs.values()))
    federation = _with_last_model(federation, run["config"]["scenario"])
    federation["shuffled_tasks"] = _shuffled_tasks(federation, run["config"]["scenario"])
    federation["learnt_through"] = _learnt_through(federation)
    notes = []
    if OLD_SELECTOR in run["replaced"]:
        selector = run["config"]["strategy"]["_target_"]
        notes.append(_selector_note(selector, federation["round"]))
        if selector == "faircfl.FairFedCs":
            steering = logs.get("validation.csv", logs["evaluations.csv"])
            federation["selector"] = _fairfedcs_state(federation["selector"], steering)
    if OLD_READER in run["replaced"]:
        notes.append(_reader_note(federation))
    if is_users_own(run["config"]["data"]["_target_"]):
        notes.append(_own_data_note(federation["round"]))
    federation["events"] = [*federation.get("events", ()), *map(asdict, notes)]
    return values | {"format": 3, "ledger": federation}


def migrate_model(values: Json, last_round: int) -> Json:
    """Return a model file's values in format 3. Format 1 left one model, after `last_round`."""
    empty: Json = {"calibrations": {}, "categories": {}, "tasks": {}}
    return {"number": 1, "round": last_round} | empty | values


def _committed_logs(marks: Json, folder: Path) -> dict[str, pd.DataFrame]:
    return {
        name: parse_log((folder / name).read_bytes()[:length], str(folder / name))
        for name, (length, _) in marks.items()
        if name.endswith(".csv")
    }


def _with_learnt_tasks(federation: Json, log: pd.DataFrame) -> Json:
    """Add the tasks that each client trained on, which format 1 noted only in its log."""
    trained = log[log["selected"]].groupby("client")["task"].unique()
    members = {}
    for name, member in federation["members"].items():
        tasks = {*member.get("learnt", ()), *map(int, trained.get(name, ()))}
        members[name] = member | {"learnt": sorted(tasks)}
    return federation | {"members": members}


def _with_last_model(federation: Json, scenario: Json) -> Json:
    """Number the model that a run of format 1 has after its last round."""
    rounds = scenario.get("rounds") or scenario["tasks"] * scenario["rounds_per_task"]
    has_learnt = bool(federation["agreement"] and federation["agreement"]["known"])
    if federation.get("models") or federation["round"] < rounds or not has_learnt:
        return federation
    members = {  # a personal model is a client's last state, which must not be deleted
        name: member | {"published": member["versions"][-1:]}
        for name, member in federation["members"].items()
    }
    return federation | {"models": [federation["round"]], "members": members}


def _learnt_through(federation: Json) -> int:
    """Return the last round if every client has trained on its task, so that none need wait."""
    members = (each for each in federation["members"].values() if not each.get("withdrawal"))
    is_all_learnt = all(each["task"] in (0, *each["learnt"]) for each in members)
    return int(federation["round"]) if is_all_learnt else 0


def _shuffled_tasks(federation: Json, scenario: Json) -> int:
    """Return how many tasks of a client the run can have begun or planned. Their splits stay."""
    begun = (member["task"] for member in federation["members"].values())
    has_real_sites = any(each.get("node") is not None for each in federation["members"].values())
    return max(0 if has_real_sites else scenario["tasks"], *begun, 0)


def _fairfedcs_state(state: Json, log: pd.DataFrame) -> Json:
    """Add the class accuracies from which today's FairFedCS measures the next contributions."""
    log = log[log["round"] <= state.get("round", 0)]
    counts = log.groupby(["round", "client", "class"])[["correct", "total"]].sum()
    seen: dict[str, dict[str, float]] = {}
    for _, client, label, correct, total in counts.reset_index().itertuples(index=False):
        seen.setdefault(client, {})[label] = correct / total  # later rounds replace earlier ones
    return state | {"seen": seen}


def _selector_note(selector: str, round_: int) -> Note:
    return warning(
        f"Up to round {round_}, clients were picked by an earlier release's form of "
        f"{selector.removeprefix('faircfl.')}. Later rounds use today's. "
        + _SELECTOR_CHANGES[selector]
    )


def _reader_note(federation: Json) -> Note:
    text = (
        f"Up to round {federation['round']}, the files were read by an earlier release's reader. "
        "Later rounds use today's, which corrects some misreadings, such as NA taken for a class."
    )
    if any(member.get("node") is not None for member in federation["members"].values()):
        return warning(f"{text} The server cannot check that each site's samples are the same.")
    return Note(text)


def _own_data_note(round_: int) -> Note:
    return Note(
        f"After round {round_}, a round that leaves a model scores the likeliest label, where an "
        "earlier release scored the highest score. A table keeps its features and its periods' "
        "order, and the rows of periods that the run had not planned are split by a keyed hash. "
        "Every task is now learnt, and under ridge a period ends when all have sent their sums."
    )
