_target_: strategies.selectors.fairfedcs.FairFedCs
