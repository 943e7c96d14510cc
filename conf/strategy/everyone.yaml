_target_: strategies.selectors.baselines.Everyone
