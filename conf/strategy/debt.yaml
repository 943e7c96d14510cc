_target_: strategies.selectors.debt.Debt
gap_weight: 10.0  # of faring worse than similar clients
lack_weight: 10.0  # of holding classes, or a task, that the model lacks
max_wait: null  # in rounds; null is twice the time that taking turns needs
