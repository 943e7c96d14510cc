# This is all that Hydra's launcher sees of a sweep. The runs are already composed and checked, so
# it only sweeps over `job`, the number of a run.
defaults:
  - _self_
  - override hydra/launcher: joblib
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

job: 0

hydra:
  output_subdir: null
