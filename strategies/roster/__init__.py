"""A roster knows who is in the federation, on which node, and who is reachable now."""
