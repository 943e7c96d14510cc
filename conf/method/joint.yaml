# One model, trained on all clients' data pooled. See control=joint.
_target_: faircfl.Joint
