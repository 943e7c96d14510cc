import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from support import run

from continual.data.readers.table import Table


def test_the_recommended_run_matches_logistic_regression_on_noisy_labels(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 6))
    leaves = x[:, 0] - 0.7 * x[:, 1] + rng.logistic(size=len(x)) > 1.1
    table = pd.DataFrame(x.round(2), columns=list("abcdef"))
    table = table.assign(**{f"g{i}": rng.choice(list("pqrs"), len(x)) for i in range(6)})
    table.assign(label=np.where(leaves, "leave", "stay")).to_csv(tmp_path / "a.csv", index=False)
    data = Table(path=str(tmp_path / "a.csv")).load(0)
    rival = LogisticRegression().fit(data.train.x, data.train.y).score(data.test.x, data.test.y)

    base = ["experiment=recommended", "data=table", f"data.path={tmp_path / 'a.csv'}", "seed=0"]
    accuracy = run(tmp_path / "run", base=base).summary.average_accuracy
    assert accuracy > rival - 0.02 > data.test.y.mean()
