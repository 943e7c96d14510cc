"""Choosing options on validation data, then running the winners on test data with other seeds."""

import csv
import io
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from hydra.core.override_parser.types import Override

from continual.runtime.storage import write_atomically
from faircfl.config.overrides import for_shell, parse
from faircfl.config.plan import RunPlan
from faircfl.core.errors import UserError
from faircfl.running.runs import Run
from faircfl.sweeps.sweep import (
    Sweep,
    key_of,
    plan,
    plan_grids,
    read_request,
    run_planned,
)
from fairness.bins import DETECTION_METRICS
from fairness.figures import BUILT_IN
from fairness.wording import printable
from server_app.store.stored_run import is_finished

TUNED = ("method.", "strategy.", "model.")
METRIC, TUNING_SEEDS, TEST_SEEDS = "average_accuracy", (100, 101), "seed=range(5)"
TABLE_FILE = "tuning.csv"

Lines = tuple[str, ...]  # overrides


@dataclass(frozen=True)
class Trial:
    """One candidate's result on validation data."""

    rival: Lines  # the swept overrides that are compared, not tuned
    options: Lines
    score: float | None  # the mean over the tuning seeds; None if a run failed or lacks the figure
    won: bool


@dataclass(frozen=True)
class Tuning:
    """Every candidate's trial, and the sweep of the winners on test data."""

    folder: Path
    trials: list[Trial]
    test: Sweep


def tune(
    overrides: Sequence[str],
    *,
    metric: str = METRIC,
    tuning_seeds: Sequence[int] = TUNING_SEEDS,
    config_dir: str | Path | None = None,
) -> Tuning:
    """Swept options of method, selector and model are tuned, apart for all else that is swept."""
    given, folder, launcher = read_request(overrides, config_dir)
    [test_seeds] = [given.pop("seed")] if "seed" in given else parse([TEST_SEEDS])
    swept = {key for key, override in given.items() if override.is_sweep_override()}
    tuned = {key for key in swept if key.startswith(TUNED)}
    _check_request(given, tuned, tuning_seeds)
    own = ["sweeps=[]", "evaluate_on=validation", f"seed={','.join(map(str, tuning_seeds))}"]
    runs = plan(given | {o.key_or_group: o for o in parse(own)}, folder / "validation")

    rivals: dict[Lines, dict[Lines, list[RunPlan]]] = {}
    for run in runs:
        rival = _having(given.keys() - tuned, run.overrides)
        rivals.setdefault(rival, {}).setdefault(_having(tuned, run.overrides), []).append(run)
    contested = {rival: options for rival, options in rivals.items() if len(options) > 1}
    if not contested:
        raise UserError(f"there is nothing to tune: each run has one value of {min(tuned)}")
    # A rival with one candidate has nothing to choose.
    winners = {rival: next(iter(options)) for rival, options in rivals.items()}

    def test_runs() -> list[RunPlan]:
        grids = [
            [*parse([*rival, *options, "evaluate_on=test"]), test_seeds]
            for rival, options in winners.items()
        ]
        return plan_grids(grids, folder / "test", swept)

    _check_runs(test_runs(), metric, tuning_seeds)
    try:
        due = [run for options in contested.values() for each in options.values() for run in each]
        run_planned(folder / "validation", due, launcher)
        trials = []
        for rival, options in contested.items():
            trials += (own_trials := _judged(_having(swept, rival), options, metric))
            winners[rival] = next(trial.options for trial in own_trials if trial.won)
        _announce(trials, metric, folder / TABLE_FILE)
        return Tuning(folder, trials, run_planned(folder / "test", test_runs(), launcher))
    except KeyboardInterrupt:
        again = for_shell("output", folder)
        raise KeyboardInterrupt(f"To go on, repeat the command with {again}") from None


def _having(keys: Container[str], lines: Sequence[str]) -> Lines:
    return tuple(line for line in lines if key_of(line) in keys)


def _check_request(
    given: Mapping[str, Override], tuned: set[str], tuning_seeds: Sequence[int]
) -> None:
    if not tuned:
        raise UserError(
            "there is nothing to tune; give an option of the method, selector or model "
            "several values, as in method.learning_rate=0.001,0.01"
        )
    if fixed := sorted(given.keys() & {"evaluate_on", "sweeps"}):
        raise UserError(f"tune sets {fixed[0]} itself; leave it out")
    if not tuning_seeds:
        raise UserError("tune needs at least one tuning seed")


def _check_runs(tested: Sequence[RunPlan], metric: str, tuning_seeds: Sequence[int]) -> None:
    if both := [run.config.seed for run in tested if run.config.seed in tuning_seeds]:
        raise UserError(f"seed {both[0]} is a tuning seed too; the winners need new ones")
    known = [name for name, m in (BUILT_IN | DETECTION_METRICS).items() if not m.per_round]
    if metric not in known and not tested[0].config.metrics:
        raise UserError(f"there is no metric {metric!r}; choose from {', '.join(known)}")


def _judged(rival: Lines, candidates: Mapping[Lines, list[RunPlan]], metric: str) -> list[Trial]:
    scores, sign = {}, 1
    for options, planned in candidates.items():
        runs = [Run.of(each.config) for each in planned if is_finished(Path(each.config.output))]
        values = [value for run in runs if (value := run.figures.get(metric)) is not None]
        if len(values) == len(planned):
            scores[options] = fmean(values)
            sign = 1 if runs[0].metrics[metric].higher_is_better else -1
    if not scores:
        whose = f" of {' '.join(rival)}" if rival else ""
        raise UserError(f"no candidate{whose} finished with a value of {metric} on every seed")
    best = max(scores, key=lambda options: sign * scores[options])
    return [Trial(rival, options, scores.get(options), options == best) for options in candidates]


def _announce(trials: Sequence[Trial], metric: str, file: Path) -> None:
    print(f"{metric} on validation data:")
    table = csv.writer(text := io.StringIO(), lineterminator="\n")
    table.writerow(["overrides", metric, "won"])
    for trial in trials:
        # A leading + would make a formula of it in a spreadsheet.
        lines = " ".join([*trial.rival, *trial.options]).lstrip("+")
        table.writerow([lines, trial.score, trial.won])
        score = "none" if trial.score is None else f"{trial.score:.4f}"
        print(f"{'winner' if trial.won else '':>8} {score:>8}  {printable(lines)}")
    write_atomically(file, text.getvalue().encode())
