# @package _global_
# Always the commonest class of the training data.
defaults:
  - override /method: majority
  - override /strategy: everyone
