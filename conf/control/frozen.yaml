# @package _global_
# A model that never learns: perfectly fair, and useless.
defaults:
  - override /method: frozen
  - override /strategy: random
