# @package _global_
# Clients take turns.
defaults:
  - override /strategy: round_robin
