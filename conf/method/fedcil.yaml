# Sized for a CPU. preset/fedcil/ adjusts it to each data set, and has the published values.
_target_: continual.methods.fedcil.FedCil
local_steps: 25
server_steps: 40  # of consolidation; 0 leaves the plain average
batch_size: 32
learning_rate: 1.0e-3
weight_decay: 1.0e-5
initial_deviation: null  # of normal initial weights; null keeps torch's defaults
noise: null  # the generator's inputs, the label's code among them; null is the code and 12 more
replay_weight: 0.5  # replay's share of the AC-GAN loss; 0 turns replay off
replay_scope: federation  # own (as published): only a client's own earlier classes
replay_reuse: 8  # how often a synthetic sample is used within a round
c1: 1.0  # the classifier treats the global and the local generator's samples alike
c2: 1.0  # ... and the global generator's and real samples
c3: 1.0  # it classifies the global generator's samples correctly
# These three let a small GAN converge in few steps. As published they are 1, 1 and 0.
label_scale: 4.0  # of the one-hot code
fake_class_weight: 0.0  # of the classifier's loss on its own generator's samples
matching: 30.0  # pulls the generator's mean sample of each class towards the data's
align: false  # match sample by sample instead, each from noise of its own; keeps classes varied
averaging: 0.0  # predictions use a moving average of the classifier, which keeps this share a round
federate: true  # false: every client learns alone
