_target_: strategies.selectors.literature.PowerOfChoice
shortlist: null  # null is twice the picks, or halfway to all clients if that is fewer
