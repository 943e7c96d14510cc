# scikit-learn's 1,797 handwritten digits, 8×8. Needs no download.
_target_: continual.data.digits.Digits
path: null  # a file in the format of UCI's optdigits.tra; null uses scikit-learn's copy
