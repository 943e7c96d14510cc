# @package _global_
# FedCIL without any synthetic sample of an earlier class.
defaults:
  - override /method: fedcil
  - override /strategy: random
method: {replay_weight: 0.0, c1: 0.0, c2: 0.0, c3: 0.0}
