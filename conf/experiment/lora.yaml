# @package _global_
# Low-rank adapters on a pretrained DINOv2: six classes of CIFAR-100 in three tasks.
# With -m: PILoRA, FedAvg on the same model and steps, and ridge on the frozen backbone.
defaults:
  - override /data: cifar100
  - override /model: pretrained
  - override /method: pilora
  - override /strategy: round_robin
model: {size: 56}  # so that a run takes a minute on one core; null is the model's own 224
precision: bfloat16
scenario:
  clients: 5
  clients_per_round: 3
  rounds_per_task: 2
  samples_per_class: 40
