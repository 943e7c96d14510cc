"""This module builds a run's method, and the `Setup` that the method works in."""

from joblib import cpu_count

from continual.data.types import Spec
from continual.methods.alone import Alone
from continual.methods.base import Method, Setup
from continual.models.base import Architecture
from continual.runtime import devices
from faircfl.config import plugins
from faircfl.config.schema import Config, SetupOptions

CUDA_STREAMS = 8


def method_of(config: Config) -> Method:
    """Return the run's method as the server uses it: to aggregate and to predict."""
    method: Method = plugins.load(config, "method")
    return Alone(method) if config.train_alone else method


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
    at_once = {"cuda": CUDA_STREAMS, "cpu": max(1, cpu_count() // options.threads), "mps": 1}
    return Setup(
        spec=spec,
        capacity=capacity,
        architecture=architecture,
        kind=options.kind,
        seed=options.seed,
        rounds=options.rounds,
        grouped=options.grouped,
        device=device,
        bfloat16=bfloat16,
        workers=options.workers or at_once[device.type],
    )
