# @package _global_
# One model trained on everybody's data: the ceiling.
defaults:
  - override /method: joint
  - override /strategy: everyone
