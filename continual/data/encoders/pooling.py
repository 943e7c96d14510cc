"""This module pools a text's token vectors into one, in the ways that sentence-transformers can.

A pooling is one of `POOLINGS`, or several joined by `+`, whose vectors then stand side by side.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # every reader imports this module, and most need no torch
    from torch import Tensor

MEAN = "mean"
# Each pooling's flag in a model's files, in the order in which several are joined.
POOLINGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    MEAN: "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


def pooling_file(folder: Path) -> Path | None:
    """Return the file in which a model declares its pooling, or None if it has none."""
    return min(folder.glob("*_Pooling/config.json"), default=None)


def declared_pooling(folder: Path) -> str | None:
    """Return the pooling that the model in a folder declares, or None if it declares none.

    Raises:
        ValueError: the declaration is missing from a model that should have one, or is unknown.
    """
    advice = f"Name one after the model, as in data.encoder=NAME:{MEAN}"
    file = pooling_file(folder)
    if file is None:
        if _lists_a_pooling_module(folder):
            raise ValueError(f"its files lack the pooling that modules.json lists. {advice}")
        return None
    declared = json.loads(file.read_bytes())
    modes = declared.get("pooling_mode")
    if modes is None:
        modes = [mode for mode, flag in POOLINGS.items() if declared.get(flag)]
    elif isinstance(modes, str):
        modes = [modes]
    if not modes or not POOLINGS.keys() >= set(modes):
        raise ValueError(f"it declares a pooling that is none of {', '.join(POOLINGS)}. {advice}")
    return "+".join(modes)


def _lists_a_pooling_module(folder: Path) -> bool:
    file = folder / "modules.json"
    modules = json.loads(file.read_bytes()) if file.is_file() else []
    return any(module["type"].endswith(".Pooling") for module in modules)


def pool(hidden: "Tensor", attention_mask: "Tensor", pooling: str) -> "Tensor":
    """Return one vector for each text of a batch.

    Args:
        hidden: the model's last layer, of the shape (texts, tokens, features).
        attention_mask: 1 for each real token and 0 for padding, which may be on either side.
        pooling: how the vectors of a text's real tokens are combined.
    """
    import torch

    mask = attention_mask[..., None]
    return torch.cat([_pool_by(mode, hidden, mask) for mode in pooling.split("+")], dim=1)


def _pool_by(mode: str, hidden: "Tensor", mask: "Tensor") -> "Tensor":
    if mode == "max":
        return hidden.masked_fill(mask == 0, -1e9).amax(1)
    length = mask.sum(1, keepdim=True)
    position = mask.cumsum(1) * mask  # from 1 among the real tokens, and 0 for padding
    if mode == "cls":
        weights = position == 1
    elif mode == "lasttoken":
        weights = position == length
    elif mode == "weightedmean":
        weights = position
    else:
        weights = mask
    total = weights.sum(1).clamp(min=1)
    if mode == "mean_sqrt_len_tokens":
        total = total.sqrt()
    return (hidden * weights).sum(1).div(total)
