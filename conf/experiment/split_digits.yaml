# @package _global_
# The Split MNIST protocol on the embedded digits: one learner, five tasks of two digits.
# With -m: fine-tuning (FedAvg with one client), EWC and GEM in all three scenarios.
defaults:
  - override /data: digits
  - override /method: gem
  - override /strategy: everyone
scenario:
  clients: 1
  clients_per_round: 1
  tasks: 5
  classes_per_task: 2
  rounds_per_task: 5
  order: shared
  shift: split
sweeps:
  - method: fedavg,ewc,gem
    scenario.kind: task,domain,class
    seed: 0,1,2,3,4
