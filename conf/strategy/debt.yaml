_target_: strategies.selectors.debt.Debt
debt_weight: 30.0  # of the debts of a client's classes, against one round of waiting
task_weight: 30.0  # of not having trained in its current task yet
repayment: 0.7  # the share of its classes' debts that a pick pays off within the round
max_wait: null  # in rounds; null is twice the time that taking turns needs
