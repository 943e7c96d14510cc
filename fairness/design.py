"""This module describes how a log's test samples were laid out, which the log cannot show."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Design:
    """A design says who was tested on which samples. By default each client has its own.

    Attributes:
        clients_share_samples: all holders of a class are tested on the same samples.
        tasks_share_samples: a label's samples return, changed, in each of a client's tasks.
        choice: what the model chooses among: all the log's labels, those of a task that it is
            told, or labels that the log does not name.
        labels: the model's labels, if they are known. They tell a label that contains an @ from
            one that has returned.
    """

    clients_share_samples: bool = False
    tasks_share_samples: bool = False
    choice: Literal["all", "task", "unnamed"] = "all"
    labels: tuple[str, ...] = ()
