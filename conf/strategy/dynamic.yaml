_target_: strategies.selectors.thesis.Dynamic
watch: daf  # what makes it move on: daf, dff, lower (of the two), or any metric's name
limit: null  # the worst value that it accepts; null is the round threshold, or a metric's value before
reverse: true  # as in low_average
