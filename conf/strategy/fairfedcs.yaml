_target_: strategies.selectors.literature.FairFedCs
