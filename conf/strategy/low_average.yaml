_target_: strategies.selectors.thesis.LowAverage
