# Every round brings new sums, and all rounds together bring few samples.
features: 1024
