# @package _global_
# A smaller form of experiment=study, in which some clients join late and some leave for good.
defaults:
  - override /data: emnist
data:
  encoder: ${faircfl.edges_for:${model._target_},${scenario.kind}}
scenario:
  clients: 8
  tasks: 3
  rounds_per_task: 20
  late: 0.25
  leave: 0.25
  learn_every_task: false  # this is a study of selectors, so nothing overrules them
sweeps:
  - strategy: random,low_accuracy,low_participation,low_average,dynamic
    seed: 0,1,2,3
  - strategy: random
    method.generators: kept
    method.replay_scope: federation
    seed: 0,1,2,3
