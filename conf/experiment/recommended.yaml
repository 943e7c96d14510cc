# @package _global_
# The most accurate and fairest method and selector here, for any data, on a CPU.
defaults:
  - override /method: ridge
  - override /strategy: debt
