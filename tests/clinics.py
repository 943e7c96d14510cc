"""A made-up table of clinics and months, and small runs on it that can grow."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from support import run

from continual.runtime.storage import load_state

RIDGE = [
    *("method=ridge", "method.features=32", "method.penalty=0.3", "strategy=everyone"),
    *("scenario.rounds_per_task=1", "device=cpu", "workers=1"),
]
# A private run refuses the options that make an exact one quick.
PRIVATE_RIDGE = [line for line in RIDGE if not line.startswith("method.")]
COLUMNS = ["data=table", "data.label=ill", "data.client=site", "data.task=month"]
# For the NASS table. Ridge's model does not depend on the rounds, so a year gets only one.
CRASHES = [
    *("experiment=recommended", "strategy=everyone", "scenario.rounds_per_task=1"),
    *("data.label=severe", "data.task=year"),
]


def visits(site, month, size=150, dose=0.0, sign=1):
    """The same rows for the same site and month, whatever else the table holds."""
    rng = np.random.default_rng([*site.encode(), month])
    table = pd.DataFrame(
        {
            "site": site,
            "month": month,
            "sex": rng.choice(["f", "m"], size),
            "age": rng.normal(50, 10, size).round(1),
            "dose": rng.normal(size=size).round(4),
        }
    )
    ill = sign * table["dose"] + rng.normal(0, 0.4, size) > 0
    return table.assign(dose=table["dose"] + dose, ill=np.where(ill, "yes", "no"))


def table_of(sites, months):
    return pd.concat([visits(site, month) for month in months for site in sites], ignore_index=True)


def save(table, path):
    part = Path(f"{path}.part")
    part.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(part, index=False)
    return part.replace(path)


def save_site(folder, site, month, table=None):
    table = visits(site, month) if table is None else table
    return save(table.drop(columns=["site", "month"]), folder / site / f"month-{month}.csv")


def run_on(table, folder, *overrides, base=RIDGE, **objects):
    """The table is saved beside the run's folder, under its name."""
    path = save(table, folder.with_suffix(".csv"))
    return run(folder, *COLUMNS, f"data.path={path}", *overrides, base=base, **objects).folder


def weights(folder, name="model.safetensors"):
    return load_state(folder / name).arrays["weights"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


# Forks once everything is imported. Each child meets the fault at a later fsync, until one gets
# through. A disk that is full stays so.
_KILLER = """
import errno, itertools, os, shutil, signal, sys
from faircfl import Ridge, resume, sweep, withdraw
from faircfl.cli import main
folder, step, fault, command, *words = sys.argv[1:]
def faulty(file):
    global left
    if (left := left - 1) > 0:
        return fsync(file)
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    raise OSError(errno.ENOSPC, "No space left on device")
for left in itertools.count(1, int(step)):
    copy = shutil.copytree(folder, f"{folder}-killed-{left}")
    if not (child := os.fork()):
        fsync, os.fsync = os.fsync, faulty
        os._exit(main([command, copy, *words]))
    ended = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if ended != (-signal.SIGKILL if fault == "kill" else 2):
        sys.exit(ended != 0)
"""


def killed_copies(folder, command, *words, step=1, fault="kill"):
    """Copies of the run, in which the command met the fault at every `step`th write to disk."""
    program = [sys.executable, "-c", _KILLER, str(folder), str(step), fault, command, *words]
    subprocess.run(program, check=True, timeout=900, stdout=subprocess.DEVNULL)
    return sorted(folder.parent.glob(f"{folder.name}-killed-*"))


CAN_KILL = hasattr(os, "fork") and hasattr(signal, "SIGKILL")
