_target_: strategies.selectors.ucb.Ucb
