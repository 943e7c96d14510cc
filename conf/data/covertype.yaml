# Seven forest cover types from 54 map features.
_target_: faircfl.Covertype
