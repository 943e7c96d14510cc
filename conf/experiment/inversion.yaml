# @package _global_
# CIFAR-100's first six classes in 3 tasks, learnt from pixels by a small network with batch norm.
# With -m: TARGET beside FedAvg and the commonest class, at the same number of local steps.
defaults:
  - override /data: cifar100
  - override /model: vgg
  - override /method: target
  - override /strategy: random
model:
  widths: [12, 24, 48]
  hidden: 64
scenario:
  kind: class
  clients: 5
  clients_per_round: 3
  classes: 6
  tasks: 3
  classes_per_task: 2
  rounds_per_task: 5
  order: shared
sweeps:
  - method: target,fedavg
    seed: 0,1,2
  - {control: majority, seed: '0,1,2'}
