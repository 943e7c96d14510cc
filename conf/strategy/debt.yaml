_target_: faircfl.Debt
