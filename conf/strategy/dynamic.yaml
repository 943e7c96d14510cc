_target_: strategies.selectors.thesis.Dynamic
