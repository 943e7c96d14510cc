# @package _global_
# Every client runs FedCIL's replay on its own model and shares nothing.
defaults:
  - override /method: fedcil
  - override /strategy: everyone
method: {federate: false}
