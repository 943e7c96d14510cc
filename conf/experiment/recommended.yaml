# @package _global_
# The most accurate method here, and a selector that lets nobody wait long. Any data, on a CPU.
defaults:
  - override /method: ridge
  - override /strategy: debt
