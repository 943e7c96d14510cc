_target_: continual.methods.joint.Joint
epochs: 4  # over all data so far, whenever a task's data arrives
batch_size: 128
learning_rate: 3.0e-3  # the peak of a triangular schedule
weight_decay: 0.05
jitter: 0.0  # images are shifted, sheared and scaled at random by up to this share
smoothing: 0.0  # of the labels
balance: 1.0  # 1: every task of every client counts alike; 0: every sample does
only_at_end: false  # train once, in the last round: quicker, but only AA means anything then
