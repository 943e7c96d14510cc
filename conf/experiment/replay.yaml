# @package _global_
# The most accurate GAN replay here, on a CPU. Images become edge features; see preset/replay/.
# With -m: each of its parts is taken away in turn.
defaults:
  - override /method: fedcil
scenario: {rounds_per_task: 40}
sweeps:
  - {seed: range(5), method.adversarial: 'true,false'}
  - {seed: range(5), method.c1: 0, method.c2: 0, method.c3: 0}
  - {seed: range(5), method.components: 0}
  - {seed: range(5), method.generators: averaged, method.matching: 100}  # it needs more of that
  - {seed: range(5), method.replay_scope: own}
  - {seed: range(5), method.server_steps: 0}
  - {seed: range(5), method.averaging: 0}
