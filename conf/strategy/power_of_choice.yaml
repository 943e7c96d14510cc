_target_: strategies.selectors.literature.PowerOfChoice
