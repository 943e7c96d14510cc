"""This module captures a training step as a CUDA graph, which replays it with one launch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

WARM_UP_STEPS = 3


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


class CaptureFailed(RuntimeError):
    """The step runs, but cannot be captured.

    Attributes:
        graph: what there is of the graph. It must be kept and freed as a whole one would be.
    """

    def __init__(self, cause: BaseException, graph: "Graph") -> None:
        super().__init__(str(cause))
        self.graph = graph


class Graph:
    """A graph is a captured step, on a CUDA stream of its own.

    Keep it until every other graph can be freed with it. Torch has only 32 streams to hand out.
    Graphs on the same one share a cuBLAS workspace, and freeing any of them frees that:
    https://github.com/pytorch/pytorch/issues/193402.

    Raises:
        CaptureFailed: if `step` does something that a capture forbids, such as reading a value.
    """

    def __init__(self, step: Callable[[], None]) -> None:
        self.stream = torch.cuda.Stream()
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            # When a capture fails, `torch.cuda.graph` does not go back to the earlier stream.
            with torch.cuda.stream(self.stream), autotuning():
                for _ in range(WARM_UP_STEPS):
                    step()
                self._capture(step)
        finally:
            torch.cuda.synchronize()

    def _capture(self, step: Callable[[], None]) -> None:
        self._graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(
                self._graph, stream=self.stream, capture_error_mode="thread_local"
            ):
                step()
        except RuntimeError as error:
            # Ending a spoilt capture raises too, and hides what spoilt it.
            raise CaptureFailed(error.__context__ or error, self) from error

    def replay(self) -> None:
        with torch.cuda.stream(self.stream):
            self._graph.replay()

    def free(self) -> None:
        """Free the graph at once, and not whenever the garbage collector comes to it."""
        self._graph.reset()
        del self._graph


@contextmanager
def autotuning() -> Iterator[None]:
    """Let cuDNN try all its algorithms on each new shape, which pays only if shapes are fixed."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
