"""These functions save tiny image models with random weights, as a hub would hold them."""

import json

import pytest
import torch

MEAN, DEVIATION = [0.2, 0.4, 0.6], [0.5, 0.25, 0.3]


def save_vit(folder, seed=0):
    """Save a classifier for 16 pixels, with dropout. Its files lack the pooling layer."""
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("peft")
    sizes = {"hidden_size": 32, "intermediate_size": 16, "image_size": 16, "patch_size": 4}
    config = transformers.ViTConfig(
        **sizes,
        num_hidden_layers=2,
        num_attention_heads=2,
        hidden_dropout_prob=0.5,
        initializer_range=0.2,
    )
    torch.manual_seed(seed)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    processor = transformers.ViTImageProcessor(size=16, image_mean=MEAN, image_std=DEVIATION)
    processor.save_pretrained(folder)
    return str(folder)


def save_timm(folder, architecture, **arguments):
    """Save one of timm's models for 32 pixels, with any batch norm's statistics at random."""
    timm = pytest.importorskip("timm")
    pytest.importorskip("peft")
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model = timm.create_model(architecture, **arguments)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.data.fill_(1)  # timm starts some at 0, which shuts their blocks off
            layer.running_mean.uniform_(-0.1, 0.1)
            layer.running_var.uniform_(0.5, 1)
    preparation = {"input_size": [3, 32, 32], "mean": MEAN, "std": DEVIATION, "crop_pct": 1.0}
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": preparation}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | {"num_classes": model.num_classes}))
    save_file(model.state_dict(), folder / "model.safetensors")
    return str(folder)
