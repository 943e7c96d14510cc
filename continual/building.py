"""This module builds a run's method, and the `Setup` that the method works in."""

import torch
from joblib import cpu_count

from continual.data.types import Spec
from continual.methods.alone import Alone
from continual.methods.base import Method, Setup
from continual.models.base import Architecture
from continual.runtime import devices
from faircfl.config import plugins
from faircfl.config.schema import Config, SetupOptions

CUDA_STREAMS = 8  # clients that train at once on a GPU


def method_of(config: Config) -> Method:
    """Return the run's method as the server uses it: to aggregate and to predict."""
    method: Method = plugins.load(config, "method")
    if config.train_alone:
        return Alone(method)
    return method.with_privacy() if config.epsilon else method


def make_setup(config: Config, spec: Spec, capacity: int) -> Setup:
    """Return the run's `Setup` on this machine. See `build_setup` for the arguments."""
    return build_setup(config.setup_options, plugins.load(config, "model"), spec, capacity)


def build_setup(
    options: SetupOptions, architecture: Architecture, spec: Spec, capacity: int
) -> Setup:
    """Return the `Setup` that these options come to on this machine.

    Args:
        options: the run's settings. An `auto` among them is decided here.
        architecture: the run's model.
        spec: the form of one sample.
        capacity: the number of classes that the model has outputs for.
    """
    device = devices.choose_device(options.device)
    if options.precision in ("auto", "gpu"):
        bfloat16 = device.type == "cuda" and devices.has_bfloat16(device)
    else:
        bfloat16 = options.precision == "bfloat16"
    return Setup(
        spec=spec,
        capacity=capacity,
        architecture=architecture,
        kind=options.kind,
        seed=options.seed,
        rounds=options.rounds,
        grouped=options.grouped,
        natural_tasks=options.natural_tasks or _schema_names_tasks(spec),
        device=device,
        bfloat16=bfloat16,
        workers=options.workers or _default_workers(device, options.threads),
    )


def _schema_names_tasks(spec: Spec) -> bool:
    """Return whether a table's schema names the column of its clients or of its periods."""
    return spec.table is not None and bool(spec.table.schema.client or spec.table.schema.period)


def _default_workers(device: torch.device, threads: int) -> int:
    """Return how many clients can train at once on the device, with `threads` for each."""
    if device.type == "cuda":
        return CUDA_STREAMS
    if device.type == "cpu":
        return max(1, cpu_count() // threads)
    return 1
