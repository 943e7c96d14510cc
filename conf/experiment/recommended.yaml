# @package _global_
# The most accurate method here, and a selector that gets every task to it. Any data, on a CPU.
defaults:
  - override /method: ridge
  - override /strategy: debt
