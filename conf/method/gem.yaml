# Gradient episodic memory on each client alone. Clients keep raw samples of earlier tasks.
_target_: faircfl.Gem
