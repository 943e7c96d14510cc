# @package _global_
# Where selection matters: 200 clients with long-tailed classes and sizes, and picks for a tenth of
# them in each task. With -m: every selector that keeps to those picks.
defaults:
  - override /data: emnist
  - override /method: ridge
  - override /strategy: worst_off
scenario:
  clients: 200
  tasks: 4
  classes_per_task: 2
  order: own
  class_skew: 1.0
  samples_per_class: 25
  size_spread: 1.0
  rounds_per_task: 5
  clients_per_round: 4
  learn_every_task: false  # this is a study of selectors, so nothing overrules them
primary_metric: worst_tenth_accuracy
sweeps:
  - strategy: random,worst_off,learnt,debt,round_robin,low_participation,low_accuracy,low_average,dynamic,power_of_choice,oort,fairfedcs,ucb
    seed: range(5)
