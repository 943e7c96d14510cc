"""What `precision=auto` means for a new run. The run stores the answer, and so keeps it."""

from continual.data.types import Spec
from continual.methods.base import Setup
from continual.methods.fedcil import FedCIL
from continual.models.cnn import Cnn
from continual.runtime import devices
from faircfl.config import plugins
from faircfl.config.schema import Config

# The thesis' AC-GAN: the smallest work on which a CPU's bfloat16 is known to be quicker.
LEAST_SIDE, LEAST_BATCH = 32, 32
LEAST_WIDTH, LEAST_GENERATOR_WIDTH = 256, 512


def with_settled_precision(config: Config, spec: Spec | None) -> Config:
    """`spec` is None where the clients are real sites."""
    if config.precision != "auto":
        return config
    # Other machines may lack what this one has, and emulated bfloat16 is far slower than float32.
    if spec is None or config.engine.address is not None:
        return config.model_copy(update={"precision": "gpu"})
    wins = _bfloat16_wins(config, spec)
    return config.model_copy(update={"precision": "bfloat16" if wins else "float32"})


def _bfloat16_wins(config: Config, spec: Spec) -> bool:
    device = devices.choose_device(config.device)
    if not devices.has_bfloat16(device):
        return False
    if device.type == "cuda":
        return True
    method, model = plugins.load(config, "method"), plugins.load(config, "model")
    if not (isinstance(method, FedCIL) and isinstance(model, Cnn) and spec.kind == "image"):
        return False
    sides = method.inner(Setup(spec, 1, model)).spec.shape[1:]
    return (
        method.adversarial
        and method.batch_size >= LEAST_BATCH
        and min(sides) >= LEAST_SIDE
        and max(model.widths) >= LEAST_WIDTH
        and max(model.generator_widths) >= LEAST_GENERATOR_WIDTH
    )
