# What Hydra's launcher sees of a sweep: one number for each run, already composed and checked.
defaults:
  - _self_
  - override hydra/launcher: joblib
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

job: 0

hydra:
  output_subdir: null
