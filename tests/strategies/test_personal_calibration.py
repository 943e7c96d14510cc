"""A private simulation calibrates its personal models on exact rows, which change nothing else."""

from clinics import run_on, table_of
from support import outcome

from faircfl.inference.finished import FinishedRun
from strategies.scoring import Scoring

PRIVATE = ["experiment=recommended", "privacy.epsilon=3", "device=cpu"]


def test_personal_models_give_probabilities_and_the_run_is_the_same_without(tmp_path, monkeypatch):
    table = table_of("abc", [1, 2])
    folder = run_on(table, tmp_path / "with", base=PRIVATE)
    monkeypatch.setattr(Scoring, "_exact_margins", lambda *_: {})
    other = run_on(table, tmp_path / "without", base=PRIVATE)
    run, without = FinishedRun(folder), FinishedRun(other)
    assert run.scorer("a").calibration.slope > 0 and without.scorer("a").calibration is None
    assert run.scorer().calibration == without.scorer().calibration
    assert outcome(folder) == outcome(other)
    assert (folder / "validation.csv").read_bytes() == (other / "validation.csv").read_bytes()
