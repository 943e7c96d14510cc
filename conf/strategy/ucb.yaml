_target_: strategies.selectors.literature.Ucb
