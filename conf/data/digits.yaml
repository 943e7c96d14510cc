# scikit-learn's 1,797 handwritten digits, 8×8. Needs no download.
_target_: faircfl.Digits
