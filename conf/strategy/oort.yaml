_target_: strategies.selectors.literature.Oort
exploration: 0.9  # the first share of the picks for clients that never trained; it decays to 0.2
cutoff: 0.95  # clients within this share of the last place's utility take part in the draw
