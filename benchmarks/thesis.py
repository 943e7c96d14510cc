"""One full `experiment=thesis` run on a GPU: its time, and whether its memory stays flat."""

import tempfile
import time
from unittest.mock import patch

import torch

import faircfl
from server_app.display import Display
from strategies.round import RoundRecord

REPORT_EVERY = 20


def main(data: list[str]) -> None:
    def note(_: Display, record: RoundRecord) -> None:
        if record.failures:  # a forbidden fallback at a client ends up here
            raise RuntimeError(f"round {record.round} left work undone: {record.failures}")
        if record.round % REPORT_EVERY == 0:
            held, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
            print(f"round {record.round}: {held / 1e6:.0f} MB held, {reserved / 1e6:.0f} reserved")

    with tempfile.TemporaryDirectory() as folder, patch.object(Display, "round", note):
        start = time.perf_counter()
        overrides = ["experiment=thesis", "device=cuda", *data, f"output={folder}"]
        run = faircfl.run(overrides, quiet=True)
        print(f"{time.perf_counter() - start:.0f} s, AA {run.summary.average_accuracy:.3f}")
