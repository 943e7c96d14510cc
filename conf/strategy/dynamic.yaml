_target_: strategies.selectors.thesis.Dynamic
watch: daf  # the ratio that makes it move on: daf, dff or lower
reverse: true  # as in low_average
