# Always the commonest class of the training data. See control=majority.
_target_: faircfl.Majority
