# No control.
