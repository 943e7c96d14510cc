"""This module writes simulated streams as site folders, to rehearse a real federation."""

from pathlib import Path
from typing import Any

import numpy as np

from continual.data.scenario.parts import SPLITS
from continual.data.types import Scaling, Streams, Task
from faircfl.core.errors import UserError
from faircfl.core.private import make_private_folder


def write_sites(streams: Streams, folder: Path) -> None:
    """Write `folder`/CLIENT/task-N.npz, from which `data=sites` gives the same streams.

    Domain shifts are written into the pixels, so rotated images are rounded to 8 bits.

    Args:
        streams: the clients' tasks, as a `DataSource` of images gives them.
        folder: where to make a folder for each client.

    Raises:
        UserError: before anything is written, if the data is not images, a client's name cannot
            be a folder's, or its folder already holds something.
    """
    if streams.spec.kind != "image":
        raise UserError(f"Only images can be written as sites, not {streams.spec.kind} data.")
    for client in streams.clients:
        if Path(client).name != client or client.startswith("."):
            raise UserError(f"The client name {client!r} cannot be a folder's name. Rename it.")
        if any((folder / client).glob("*")):
            raise UserError(f"{folder / client} already holds data. Choose another folder.")
    for client in streams.clients:
        make_private_folder(folder / client)
        for number, task in enumerate(streams.tasks(client), 1):
            # A running site ignores the file until it is whole.
            unfinished = folder / client / f"task-{number}.part"
            with unfinished.open("wb") as file:
                np.savez_compressed(file, **_task_arrays(task))
            unfinished.replace(unfinished.with_suffix(".npz"))


def _task_arrays(task: Task) -> dict[str, Any]:
    """Return the arrays of one task's file, with the pixels back in 0 to 255."""
    arrays = {
        "class_names": np.array([part.label for part in task]),
        "logged_names": np.array([part.logged_as for part in task]),
    }
    for split in SPLITS:
        inputs = np.concatenate([part.inputs(split, Scaling()) for part in task])
        arrays[f"x_{split}"] = np.round((inputs + 1) * 127.5).astype(np.uint8)
        arrays[f"y_{split}"] = np.repeat(np.arange(len(task)), [part.count(split) for part in task])
    return arrays
