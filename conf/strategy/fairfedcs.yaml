_target_: strategies.selectors.literature.FairFedCs
reputation_weight: 0.6  # against the queue
