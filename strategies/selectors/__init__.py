"""Client selectors: who trains next, and why."""
