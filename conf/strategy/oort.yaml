_target_: strategies.selectors.oort.Oort
