# Low-rank adapters that stay orthogonal from task to task, with prototypes. It needs model=pretrained.
_target_: faircfl.PiLora
