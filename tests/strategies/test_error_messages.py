"""What a client's exception reads like once it has reached the user."""

import traceback
from dataclasses import dataclass

import pytest
import torch
from flwr.app import Error, Message
from network import run_on, tampered
from pydantic import ValidationError
from support import run

import faircfl
from client_app.protocol.replies import Presence
from client_app.protocol.requests import TrainRequest
from faircfl.core.errors import UserError

AT_ONCE = ["faults.max_skipped=1", "faults.retries=0"]


def as_flower_words_it(error, text):
    return f"{type(error)}:<'{text}'>"


@pytest.mark.parametrize(
    "wording",
    [
        lambda error: f"{type(error).__name__}: {error}",
        lambda error: as_flower_words_it(error, error),
        lambda error: as_flower_words_it(error, "".join(traceback.format_exception(error))),
    ],
    ids=["one process", "a node", "Ray"],
)
def test_all_of_an_exceptions_message_is_kept_and_none_of_its_traceback(tmp_path, wording):
    with pytest.raises(ValidationError) as caught:
        Presence(task=0, labels=[""], samples=1)
    error = Error(2, wording(caught.value))
    grid = tampered(TrainRequest, lambda *_: lambda asked: Message(error, reply_to=asked))
    with pytest.raises(UserError) as stop:
        run_on(grid, tmp_path, *AT_ONCE)
    cause = str(stop.value).split("failed: ")[1].splitlines()[0]
    assert "ValidationError: 2 validation errors for Presence task Input should be" in cause
    assert "labels.0 Value should have at least 1 item" in cause
    assert not any(noise in cause for noise in ("https:", 'File "', "<class", "'>"))


def python_runs_out(*_):
    raise MemoryError


def torch_runs_out(*_):
    torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("hook", "failure"),
    [("train", python_runs_out), ("train", torch_runs_out), ("train_together", python_runs_out)],
)
def test_a_client_that_runs_out_of_memory_says_so(tmp_path, hook, failure):
    """`train` fails for one client, and `train_together` for its whole node."""
    greedy = dataclass(frozen=True)(type("Greedy", (faircfl.FedCIL,), {hook: failure}))
    with pytest.raises(UserError, match=r"failed: out of memory\. Lower method\.batch_size"):
        run(tmp_path, *AT_ONCE, method=greedy())
