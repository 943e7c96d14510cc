"""`python -m benchmarks [NAME...]` prints ratios and shares, each measured within one run."""

import argparse
import os
import subprocess
import sys

import torch

from benchmarks import (
    accuracy,
    archive,
    crowd,
    encoder,
    harm,
    leakage,
    learn_selector,
    million,
    next_year,
    operating,
    overhead,
    own_files,
    privacy,
    private_service,
    real_rounds,
    scale,
    scoring,
    selection,
    sites,
    step,
    thesis,
    versus_flower,
    wide_rounds,
    years,
)
from continual.runtime import fallbacks

CPU_DEFAULT = ["step", "scale", "archive", "scoring", "selection"]
NEED_TABLES = {
    "sites", "own-files", "next-year", "drift", "harm", "privacy", "private-service", "crowd",
}  # fmt: skip
NEED_GPU = {"gpu-step", "gpu"}


def main() -> int:
    """Check that every named benchmark can run here, and then run them in turn."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--emnist", metavar="DIR", help="IDX files; without it they are downloaded")
    parser.add_argument("--tables", metavar="DIR", help="holds heart/heart.csv and so on")
    args = parser.parse_args()
    emnist = [f"data.path={args.emnist}"] if args.emnist else []
    benchmarks = {
        "step": lambda: step.main("cpu"),
        "accuracy": accuracy.main,
        "overhead": lambda: overhead.main(emnist),
        "scale": scale.main,
        "archive": archive.main,
        "leakage": lambda: leakage.main(emnist),
        "privacy": lambda: privacy.main(emnist, args.tables, "runs/privacy"),
        "private-service": lambda: private_service.main(args.tables),
        "encoder": encoder.main,
        "sites": lambda: sites.main(args.tables, "runs/sites"),
        "own-files": lambda: own_files.main(args.tables),
        "next-year": lambda: next_year.main(args.tables),
        "harm": lambda: harm.main(args.tables),
        "scoring": scoring.main,
        "selection": selection.main,
        "crowd": lambda: crowd.main(emnist, args.tables, "runs/crowd"),
        "learn-selector": lambda: learn_selector.main("runs/policy"),
        "withdrawal": operating.withdrawal,
        "drift": lambda: operating.drift(args.tables),
        "real-rounds": real_rounds.main,
        "wide-rounds": wide_rounds.memory,
        "million": million.main,
        "years": years.main,
        "versus-flower": versus_flower.main,
        "gpu-step": lambda: step.main("cuda"),
        "gpu": lambda: on_gpu(emnist),
    }
    default = [*CPU_DEFAULT, "gpu-step"] if torch.cuda.is_available() else CPU_DEFAULT
    names = args.names or default
    for name in names:
        if name not in benchmarks:
            parser.error(f"no benchmark {name}; choose from {', '.join(benchmarks)}")
        if name in NEED_TABLES and not args.tables:
            parser.error(f"{name} needs --tables")
        if name in NEED_GPU and not torch.cuda.is_available():
            parser.error(f"{name} needs a CUDA device")
    os.environ[fallbacks.STRICT] = "1"  # or a figure could be that of the slower path
    for name in names:
        print(f"== {name}", flush=True)
        benchmarks[name]()
    return 0


def on_gpu(emnist: list[str]) -> None:
    """Test the GPU paths, then measure them. `emnist` holds the overrides that locate the data."""
    subprocess.run([sys.executable, "-m", "pytest", "-q", "tests/continual"], check=True)
    print(torch.cuda.get_device_name())
    step.main("cuda")
    thesis.main(emnist)


if __name__ == "__main__":
    sys.exit(main())
