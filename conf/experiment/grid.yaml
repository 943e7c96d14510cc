# @package _global_
# Parankusam's (2023) comparison on text, tables and images. With -m: all of it, and plain FedAvg.
# model=auto gives these data sets an LSTM, a ReLU network and LeNet-5.
defaults:
  - override /data: covertype
  - override /method: fedavg_gem
  - override /strategy: everyone
scenario:
  kind: task
  clients: 5
  clients_per_round: 5
  classes: 6
  tasks: 3
  classes_per_task: 2
  rounds_per_task: 30
  order: shared
sweeps:
  - data: emotions,covertype,cifar100
    method: fedavg,ewc,fedavg_ewc,gem,fedavg_gem,fedweit
    scenario.kind: task,class
    seed: 0,1,2
