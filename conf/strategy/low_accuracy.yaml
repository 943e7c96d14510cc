_target_: strategies.selectors.thesis.LowAccuracy
