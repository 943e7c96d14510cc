_target_: strategies.selectors.baselines.RoundRobin
