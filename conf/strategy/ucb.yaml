_target_: strategies.selectors.literature.Ucb
exploration: 0.1  # the bonus' factor, on the scale of one round's change in accuracy
discount: 0.9  # how much of the past a round keeps
