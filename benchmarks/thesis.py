"""This benchmark times a full `experiment=thesis` run on a GPU, and watches its memory."""

import tempfile
import time
from unittest.mock import patch

import torch

import faircfl
from server_app.display import Display
from strategies.round import RoundRecord

REPORT_EVERY = 20


def main(emnist: list[str]) -> None:
    """Print the GPU's memory as the rounds go by, and then the run's time and accuracy."""
    # A callback would make each round wait until it is on disk, and so add to the time.
    with tempfile.TemporaryDirectory() as folder, patch.object(Display, "round", _report_round):
        start = time.perf_counter()
        run = faircfl.run(["experiment=thesis", "device=cuda", *emnist], output=folder, quiet=True)
        print(f"{time.perf_counter() - start:.0f} s, AA {run.summary.average_accuracy:.3f}")


def _report_round(_: Display, record: RoundRecord) -> None:
    if record.failures:  # a forbidden fallback at a client ends up here
        raise RuntimeError(f"round {record.round} left work undone: {record.failures}")
    if record.round % REPORT_EVERY == 0:
        held, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
        print(f"round {record.round}: {held / 1e6:.0f} MB held, {reserved / 1e6:.0f} reserved")
