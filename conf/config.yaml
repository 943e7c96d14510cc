defaults:
  - _self_
  - data: digits
  - model: auto
  - method: fedcil
  - strategy: dynamic
  - scenario: default
  - engine: local
  # Later entries win: what suits the data, then the experiment, then the control.
  - optional preset@scenario: scenario/${data}
  - optional preset@data: data/${data}_${method}
  - optional preset@method: ${method}/${data}
  - experiment: none
  - optional preset/.@method: ${method}/${experiment}  # "/." makes it a second entry of the group
  - control: none

seed: 0
output: null  # the run folder; null makes a new one under runs/
data_root: null  # a folder with one subfolder for each data set, used where data.path is null
evaluate_on: test  # the data that is scored; validation is for tuning
steer_on: validation  # the data that selectors see; test flatters them, and every result says so
train_alone: false  # true: each client runs the method by itself; see control=alone
metrics: []  # your own, as MODULE.FUNCTION; see docs/extending.md
sweeps: []  # the grids that `faircfl run -m` runs; see experiment/study.yaml

device: auto  # auto, cpu, cuda or mps
precision: auto  # float32 or bfloat16; auto is bfloat16 on GPUs that have it
threads: 1  # for each tensor operation; results are reproducible at one thread count
workers: null  # clients that train at once; null fills the cores (or 8 streams of a GPU)

fairness:
  pair_threshold: 0.1  # a pair is fair under this weighted gap
  round_threshold: 0.8  # a round is fair from this share of fair pairs
  min_similarity: 0.0  # less similar pairs are not judged
  trend_window: 5  # rounds

faults:
  join_timeout: 600  # seconds to wait for scenario.clients clients before starting with fewer
  query_timeout: 60  # seconds for a node to say that it is there
  timeout: 3600  # seconds for a node to train or evaluate
  min_replies: 1  # usable updates that a round needs
  retries: 2  # further attempts at a round before it is skipped
  retry_pause: 10  # seconds between attempts in a real federation
  max_skipped: 5  # the run stops after this many skipped rounds in a row
  max_backoff: 16  # a failing client sits out 1, 2, 4, ... rounds, up to this many
  max_reply_mb: 512  # larger updates are rejected
  pin_names: true  # a site's name stays with the node that first used it
