_target_: strategies.selectors.literature.Oort
