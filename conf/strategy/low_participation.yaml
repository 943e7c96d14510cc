_target_: faircfl.LowParticipation
