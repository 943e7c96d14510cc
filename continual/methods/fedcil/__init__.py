"""This package holds FedCIL (Qi, Zhao and Li, ICLR 2023), which replays samples from AC-GANs.

Begin with `method` and `options`. The method has two forms, `kept` and `averaged`, which share the
interface in `form`. Either form describes a client's turn as a plan of batches (`plan`), which
`loops` runs through the AC-GAN's update (`step`).
"""

from continual.methods.fedcil.method import FedCIL

__all__ = ["FedCIL"]
