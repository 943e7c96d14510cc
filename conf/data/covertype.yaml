# Seven forest cover types from 54 map features.
_target_: continual.data.covertype.Covertype
path: null  # UCI's covtype.data(.gz), Kaggle's train.csv, or its folder; null downloads
