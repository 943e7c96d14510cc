"""FedCIL (Qi, Zhao and Li, ICLR 2023): federated class-incremental learning by AC-GAN replay."""

from continual.methods.fedcil.method import FedCIL

__all__ = ["FedCIL"]
