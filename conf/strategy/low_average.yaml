_target_: strategies.selectors.thesis.LowAverage
reverse: true  # count irregular and long gaps as low engagement, as the thesis' code does
