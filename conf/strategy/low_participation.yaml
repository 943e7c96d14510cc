_target_: strategies.selectors.thesis.LowParticipation
