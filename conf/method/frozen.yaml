# A model that never learns. See control=frozen.
_target_: faircfl.Frozen
