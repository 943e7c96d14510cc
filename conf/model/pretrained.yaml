# A pretrained backbone for images: frozen, with LoRA, or trained whole.
_target_: faircfl.Pretrained
checkpoint: facebook/dinov2-small
