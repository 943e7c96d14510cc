"""This module decides what `precision=auto` means for a new run, which stores the answer."""

from continual.data.types import Spec
from continual.methods.base import Setup
from continual.methods.fedcil import FedCIL
from continual.models.cnn import Cnn
from continual.runtime import devices
from faircfl.config import plugins
from faircfl.config.schema import Config

# Sizes of the thesis' AC-GAN, the smallest work on which a CPU's bfloat16 is known to be faster.
MIN_IMAGE_SIDE = 32
MIN_BATCH_SIZE = 32
MIN_WIDTH = 256
MIN_GENERATOR_WIDTH = 512


def with_settled_precision(config: Config, spec: Spec | None) -> Config:
    """Return the configuration with a definite precision in place of `auto`.

    Args:
        config: a new run's configuration.
        spec: the form of one sample, or None where the clients are real sites.
    """
    if config.precision != "auto":
        return config
    # Other machines may lack what this one has, and emulated bfloat16 is far slower than float32.
    if spec is None or config.engine.address is not None:
        precision = "gpu"
    elif _is_faster_in_bfloat16(config, spec):
        precision = "bfloat16"
    else:
        precision = "float32"
    return config.model_copy(update={"precision": precision})


def _is_faster_in_bfloat16(config: Config, spec: Spec) -> bool:
    """Return whether the run is on a GPU with bfloat16, or trains a large GAN on a CPU with it."""
    device = devices.choose_device(config.device)
    if not devices.has_bfloat16(device):
        return False
    if device.type == "cuda":
        return True
    method, model = plugins.load(config, "method"), plugins.load(config, "model")
    if not (isinstance(method, FedCIL) and isinstance(model, Cnn) and spec.kind == "image"):
        return False
    sides = method.gan_setup(Setup(spec, 1, model)).spec.shape[1:]
    return (
        method.adversarial
        and method.batch_size >= MIN_BATCH_SIZE
        and min(sides) >= MIN_IMAGE_SIDE
        and max(model.widths) >= MIN_WIDTH
        and max(model.generator_widths) >= MIN_GENERATOR_WIDTH
    )
