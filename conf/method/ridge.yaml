_target_: continual.methods.ridge.Ridge
features: 3072  # a client sends 2 × features² bytes once a task
penalty: 0.003  # λ
sharpness: 0.7  # of the Gaussian kernel that the features approximate; text has none
edges: true  # images are described by their edges, not their pixels
upright: true  # grey images are centred and their slant is removed
balance: 0.4  # 1: every task of every client counts alike; 0: every sample does
lift: 0.5  # of classes that lose to others; 1 gives each the same mean score on its own samples
