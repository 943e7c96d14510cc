# @package _global_
# Every client trains in every round.
defaults:
  - override /strategy: everyone
