"""Learning methods, each a client half and a server half."""
