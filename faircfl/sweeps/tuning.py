"""This module chooses options on validation data, then tests the winners with other seeds.

The swept options of the method, the selector and the model are tuned, and each combination of
them is a candidate. Each combination of all else that is swept is a rival, and gets its own winner.
"""

import csv
import io
from collections import defaultdict
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from hydra.core.override_parser.types import Override

from continual.runtime.storage import write_atomically
from faircfl.config.overrides import by_key, for_shell, parse
from faircfl.config.plan import RunPlan
from faircfl.core.errors import UserError
from faircfl.running.runs import Run
from faircfl.sweeps.folders import TUNING_FILE, prepare_tuning_folder
from faircfl.sweeps.planning import key_of, plan_grids, plan_sweep, read_request
from faircfl.sweeps.sweep import Sweep, check_primary_metric, run_planned
from fairness.bins import DETECTION_METRICS
from fairness.figures import BUILT_IN
from fairness.wording import printable
from server_app.store.stored_run import is_finished

TUNED_PREFIXES = ("method.", "strategy.", "model.")
DEFAULT_METRIC = "average_accuracy"
DEFAULT_TUNING_SEEDS = (100, 101)
DEFAULT_TEST_SEEDS = "seed=range(5)"

Overrides = tuple[str, ...]
Candidates = dict[Overrides, list[RunPlan]]  # by its options, a candidate's run for each seed


@dataclass(frozen=True)
class Trial:
    """A trial is one candidate's result on validation data.

    Attributes:
        rival: the swept overrides that are compared and not tuned, such as `method=fedavg`.
        options: the candidate's overrides of the tuned options.
        score: the metric's mean over the tuning seeds, or None if a run failed or lacks it.
        won: whether it is the best candidate of its rival.
    """

    rival: Overrides
    options: Overrides
    score: float | None
    won: bool


@dataclass(frozen=True)
class Tuning:
    """A tuning is the result of `tune`.

    Attributes:
        folder: holds tuning.csv, and the two sweeps `validation` and `test`.
        trials: each candidate's `rival`, `options`, `score` and whether it `won`. A rival with only
            one candidate has no trial.
        test: the sweep of the winners on test data.
    """

    folder: Path
    trials: list[Trial]
    test: Sweep


def tune(
    overrides: Sequence[str],
    *,
    metric: str = DEFAULT_METRIC,
    tuning_seeds: Sequence[int] = DEFAULT_TUNING_SEEDS,
    config_dir: str | Path | None = None,
) -> Tuning:
    """Try options on validation data, and run the winners on test data.

    Runs that have finished in the output folder are not repeated.

    Args:
        overrides: a sweep, as for `sweep`. Its swept options of the method, the selector and the
            model are tuned, separately for each combination of all else that is swept. `seed` gives
            the winners' seeds, which are 0 to 4 by default.
        metric: the figure whose mean over the tuning seeds decides. A tie goes to the first.
        tuning_seeds: the candidates' seeds. None of them may be a seed of the winners.
        config_dir: a folder with your own choices, and optionally a primary config.

    Returns:
        Every candidate's score, and the sweep of the winners.

    Raises:
        UserError: for bad input, or if no candidate of some rival finished with a score.
    """
    given, folder, launcher, primary_metric = read_request(overrides, config_dir)
    test_seeds = given.pop("seed") if "seed" in given else parse([DEFAULT_TEST_SEEDS])[0]
    swept = {key for key, override in given.items() if override.is_sweep_override()}
    tuned = {key for key in swept if key.startswith(TUNED_PREFIXES)}
    _check_request(given, tuned, tuning_seeds)

    rivals = _plan_candidates(given, tuned, tuning_seeds, folder / "validation")
    contested = {rival: candidates for rival, candidates in rivals.items() if len(candidates) > 1}
    if not contested:
        raise UserError(f"there is nothing to tune: each run has one value of {min(tuned)}")
    # Each rival's first candidate stands in, so that the test runs can be checked before any work.
    winners = {rival: next(iter(candidates)) for rival, candidates in rivals.items()}
    test_runs = _plan_test(winners, test_seeds, folder, swept)
    _check_test_runs(test_runs, metric, tuning_seeds)
    check_primary_metric(primary_metric, test_runs)

    prepare_tuning_folder(folder)
    try:
        run_planned(folder / "validation", _runs_of(contested), launcher)
        all_trials = []
        for rival, candidates in contested.items():
            trials = _judge(_only(swept, rival), candidates, metric)
            winners[rival] = next(trial.options for trial in trials if trial.won)
            all_trials += trials
        _print_and_save(all_trials, metric, folder / TUNING_FILE)
        test_runs = _plan_test(winners, test_seeds, folder, swept)
        test = run_planned(folder / "test", test_runs, launcher, primary_metric)
        return Tuning(folder, all_trials, test)
    except KeyboardInterrupt:
        again = for_shell("output", folder)
        raise KeyboardInterrupt(f"To go on, repeat the command with {again}") from None


def _only(keys: Container[str], overrides: Sequence[str]) -> Overrides:
    """Return the overrides that set one of these keys."""
    return tuple(line for line in overrides if key_of(line) in keys)


def _check_request(
    given: Mapping[str, Override], tuned: set[str], tuning_seeds: Sequence[int]
) -> None:
    if not tuned:
        raise UserError(
            "there is nothing to tune; give an option of the method, selector or model "
            "several values, as in method.learning_rate=0.001,0.01"
        )
    for key in ("evaluate_on", "sweeps"):
        if key in given:
            raise UserError(f"tune sets {key} itself; leave it out")
    if not tuning_seeds:
        raise UserError("tune needs at least one tuning seed")


def _plan_candidates(
    given: dict[str, Override], tuned: set[str], tuning_seeds: Sequence[int], folder: Path
) -> dict[Overrides, Candidates]:
    """Return each rival's candidates. A rival is known by all its overrides that are not tuned."""
    seeds = ",".join(map(str, tuning_seeds))
    for_validation = by_key(parse(["sweeps=[]", "evaluate_on=validation", f"seed={seeds}"]))
    rivals: dict[Overrides, Candidates] = defaultdict(lambda: defaultdict(list))
    for run in plan_sweep(given | for_validation, folder):
        rival = _only(given.keys() - tuned, run.overrides)
        options = _only(tuned, run.overrides)
        rivals[rival][options].append(run)
    return rivals


def _plan_test(
    winners: Mapping[Overrides, Overrides], seeds: Override, folder: Path, swept: Collection[str]
) -> list[RunPlan]:
    """Return the runs on test data of each rival with its winning options."""
    grids = [
        [*parse([*rival, *options, "evaluate_on=test"]), seeds]
        for rival, options in winners.items()
    ]
    return plan_grids(grids, folder / "test", named_keys=swept)


def _check_test_runs(runs: Sequence[RunPlan], metric: str, tuning_seeds: Sequence[int]) -> None:
    for run in runs:
        if run.config.seed in tuning_seeds:
            raise UserError(
                f"seed {run.config.seed} is a tuning seed too; the winners need new ones"
            )
    built_in = BUILT_IN | DETECTION_METRICS
    final_metrics = [name for name in built_in if not built_in[name].per_round]
    has_own_metrics = bool(runs[0].config.metrics)
    if metric not in final_metrics and not has_own_metrics:
        raise UserError(f"there is no metric {metric!r}; choose from {', '.join(final_metrics)}")


def _runs_of(rivals: Mapping[Overrides, Candidates]) -> list[RunPlan]:
    runs = []
    for candidates in rivals.values():
        for plans in candidates.values():
            runs += plans
    return runs


def _judge(rival: Overrides, candidates: Candidates, metric: str) -> list[Trial]:
    """Return the trials of one rival's candidates. One that lacks a score on any seed loses."""
    scores, higher_is_better = {}, True
    for options, plans in candidates.items():
        runs = [Run.of(plan.config) for plan in plans if is_finished(Path(plan.config.output))]
        figures = [run.figures.get(metric) for run in runs]
        values = [figure for figure in figures if figure is not None]
        if len(values) == len(plans):
            scores[options] = fmean(values)
            higher_is_better = bool(runs[0].metrics[metric].higher_is_better)
    if not scores:
        whose = f" of {' '.join(rival)}" if rival else ""
        raise UserError(f"no candidate{whose} finished with a value of {metric} on every seed")
    choose = max if higher_is_better else min
    best = choose(scores, key=lambda options: scores[options])
    return [Trial(rival, options, scores.get(options), options == best) for options in candidates]


def _print_and_save(trials: Sequence[Trial], metric: str, file: Path) -> None:
    """Print a line for each trial, and write the same as a CSV file."""
    print(f"{metric} on validation data:")
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["overrides", metric, "won"])
    for trial in trials:
        # A leading + would make a formula of it in a spreadsheet.
        overrides = " ".join([*trial.rival, *trial.options]).lstrip("+")
        table.writerow([overrides, trial.score, trial.won])
        mark = "winner" if trial.won else ""
        score = "none" if trial.score is None else f"{trial.score:.4f}"
        print(f"{mark:>8} {score:>8}  {printable(overrides)}")
    write_atomically(file, text.getvalue().encode())
