_target_: strategies.selectors.baselines.Random
