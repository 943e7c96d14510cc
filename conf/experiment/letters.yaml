# @package _global_
# The field's public protocol on EMNIST's letters. scenario.order=own is its "LTP" form.
defaults:
  - override /data: emnist
  - override /method: ridge
  - override /strategy: everyone
data: {split: letters}
scenario: {clients: 8, clients_per_round: 8, tasks: 6, classes_per_task: 2, rounds_per_task: 10}
sweeps:
  - method: fedavg,fedcil,ridge
    scenario.order: own,shuffled
    seed: 0,1,2
