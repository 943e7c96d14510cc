"""This package holds FedWeIT, federated weighted inter-client transfer (Yoon et al., ICML 2021)."""

from continual.methods.fedweit.method import FedWeit

__all__ = ["FedWeit"]
