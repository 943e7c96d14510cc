# @package _global_
# The thesis' study on a CPU, by way of edge features. With -m: its Tables 5.1 to 5.3, and the controls.
defaults:
  - override /data: emnist
data:
  encoder: ${faircfl.edges_for:${model._target_},${scenario.kind}}
scenario:
  rounds_per_task: 40
  learn_every_task: false  # this is a study of selectors, so nothing overrules them
# Each entry is a grid of overrides, in Hydra's sweep syntax. Yours replace those of the same key.
sweeps:
  - strategy: random,low_accuracy,low_participation,low_average,dynamic
    seed: 0,1,2,3
  - control: frozen,no_replay,no_consistency,round_robin,everyone,alone,joint
    seed: 0,1,2,3
