_target_: strategies.selectors.debt.Debt
