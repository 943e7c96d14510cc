# @package _global_
# Many clients on their own clocks, with fewer picks in a task than there are clients.
defaults:
  - override /data: emnist
scenario:
  clients: 50
  clients_per_round: 5
  rounds_per_task: 8
  away: 0.3
  stagger: 4
  learn_every_task: false  # this is a study of selectors, so nothing overrules them
sweeps:
  - method: fedcil,ridge
    strategy: random,round_robin,debt,low_participation,low_accuracy,low_average,dynamic,power_of_choice,oort,fairfedcs,ucb
    seed: 0,1,2
