# A choice names a class, which holds the defaults of its options and explains them. All other
# keys are in faircfl/config/schema.py. `faircfl run --show` prints every key with its value.
defaults:
  - _self_
  - data: digits
  - model: auto
  - method: fedcil
  - strategy: dynamic
  - scenario: default
  - engine: local
  # Later entries win. A preset applies wherever its file exists. `_primary` is the user's primary
  # config, which takes one of its two places: before an experiment that the command line names,
  # and otherwise after the experiment.
  - optional preset@scenario: scenario/${data}
  - optional preset@method: ${method}/${data}
  - optional preset/.@data: ${model}/${data}  # "/." makes it a second entry of the group
  - optional preset@strategy: ${strategy}/${experiment}
  - optional preset@data: ${experiment}/${data}
  - optional before_experiment@_global_: _primary
  - experiment: none
  - optional preset/.@method: ${method}/${experiment}
  - optional after_experiment@_global_: _primary
  - control: none

output: null  # the run folder; null makes a new one under runs/
data_root: null  # a folder with one subfolder for each data set, used where data.path is null
config_file: null  # your own primary config, which --config-name sets
primary_metric: null  # the metric that the report of a sweep rests on; see docs/report.md
sweeps: []  # the grids that `faircfl run -m` runs; see experiment/study.yaml
