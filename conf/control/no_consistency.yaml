# @package _global_
# FedCIL as its published code runs it, with the consistency losses multiplied by zero.
defaults:
  - override /method: fedcil
  - override /strategy: random
method: {c1: 0.0, c2: 0.0, c3: 0.0}
