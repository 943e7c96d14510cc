# @package _global_
# The field's usual protocol: all of CIFAR-100 in 10 tasks of 10 classes, on a frozen encoder.
# With -m: the methods at two degrees of skew, and the same classifiers trained centrally.
defaults:
  - override /data: cifar100
  - override /method: ridge
  - override /strategy: everyone
data: {encoder: facebook/dinov2-small}
encoder_size: 140  # so that two cores encode the images in under an hour; null is the model's own 224
scenario:
  clients: 10
  clients_per_round: 10
  tasks: 10
  classes_per_task: 10
  classes: 100
  order: shared
  dirichlet: 0.5
  rounds_per_task: 5
sweeps:
  - method: ridge,fedcil,ccvr,target,fedavg_er,fedavg_gem,fedavg_ewc,fedweit,gem,ewc,fedavg_lwf,fedprox,qfedavg,fedavg
    scenario.dirichlet: 0.5,0.1
    seed: 0,1,2
  - {control: 'joint,majority', seed: '0,1,2'}
  - {scenario.clients: 1, scenario.clients_per_round: 1}
