# @package _global_
# Every client runs the chosen method on its own data, in every round, and shares nothing.
defaults:
  - override /strategy: everyone
train_alone: true
