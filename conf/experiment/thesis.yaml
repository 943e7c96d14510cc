# @package _global_
# Noor (2024) at full size. With -m: its Tables 5.1 to 5.3, and the controls.
defaults:
  - override /data: emnist
  - override /model: acgan
data: {size: 32}
scenario:
  rounds_per_task: 40
  learn_every_task: false  # this is a study of selectors, so nothing overrules them
sweeps:
  - strategy: random,low_accuracy,low_participation,low_average,dynamic
    seed: 0,1,2,3
  - control: frozen,no_replay,no_consistency,round_robin,everyone,alone,joint
    seed: 0,1,2,3
