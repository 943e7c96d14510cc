from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit
from support import run

QUICK = ["experiment=recommended", "method.features=96", "device=cpu", "workers=1"]


def patients(rows, seed, months=(1, 2, 3)):
    """Return a table and each row's true chance. At the site `east`, the dose acts in reverse."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "weight": rng.normal(70, 10, rows).round(1),
            "site": rng.choice(["north", "south", "east"], rows),
            "ward": rng.choice(["red", "green", "blue"], rows, p=[0.3, 0.5, 0.2]),
            "month": rng.choice(months, rows),
            "dose": rng.normal(0, 1, rows).round(2),
            "sex": rng.choice(["f", "m"], rows),
            "smokes": rng.integers(0, 2, rows),
        }
    )
    dose = np.where(frame["site"] == "east", -2, 2) * frame["dose"]
    chance = expit(dose + (frame["weight"] - 70) / 10 + 2 * (frame["ward"] == "red") - 2)
    return frame.assign(ill=np.where(rng.random(rows) < chance, "yes", "no")), chance.to_numpy()


@pytest.fixture(scope="package")
def clinic(tmp_path_factory):
    """Return a run with personal heads, periods and groups, and new rows for it."""
    folder = tmp_path_factory.mktemp("clinic")
    patients(4000, 0)[0].to_csv(folder / "old.csv", index=False)
    roles = ["data.label=ill", "data.client=site", "data.task=month", "data.group=sex"]
    table = ["data=table", f"data.path={folder / 'old.csv'}", *roles]
    trained = run(folder / "run", *table, "scenario.rounds_per_task=1", base=QUICK)
    new, chance = patients(600, 1, months=[4])
    return SimpleNamespace(
        run=trained, folder=str(trained.folder), old=folder / "old.csv", new=new, chance=chance
    )


@pytest.fixture(scope="package")
def reviews(tmp_path_factory):
    """Return the overrides of a run on texts, whose labels look like a formula and a number."""
    folder, rng = tmp_path_factory.mktemp("reviews"), np.random.default_rng(0)
    words = {"=1+1": ["good", "fine"], "-1": ["bad", "awful"]}
    rows = [
        (f"{rng.choice(words[label])} film {number}", label)
        for number in range(100)
        for label in words
    ]
    pd.DataFrame(rows, columns=["review", "label"]).to_csv(folder / "old.csv", index=False)
    table = ["data=table", f"data.path={folder / 'old.csv'}", "data.text=review", "data.length=6"]
    return [*table, "scenario.rounds_per_task=2", "scenario.clients=2", "device=cpu"]


def draw_stripes(folder, count, seed):
    rng = np.random.default_rng(seed)
    for label in ("across", "down"):
        (folder / label).mkdir(parents=True)
        for number in range(count):
            stripes = np.tile(np.arange(20) // 4 % 2 * 150, (20, 1)) + rng.integers(0, 90, (20, 20))
            pixels = (stripes if label == "down" else stripes.T).astype(np.uint8)
            Image.fromarray(pixels).save(folder / label / f"{number}.png")
    return folder


@pytest.fixture(scope="package")
def stripes(tmp_path_factory):
    """Return the overrides of a run on images, and a folder of new ones."""
    folder = tmp_path_factory.mktemp("stripes")
    old, new = draw_stripes(folder / "old", 30, 0), draw_stripes(folder / "new", 11, 1)
    images = ["data=images", f"data.path={old}", "data.size=16", "data.grey=true"]
    settings = [*images, "scenario.rounds_per_task=2", "scenario.clients=2", "device=cpu"]
    return SimpleNamespace(settings=settings, new=new)
