"""This package runs Flower's SuperNode under a site's own rules.

`main` starts Flower's loop. For each message, `gate` decides which code may run, a `worker` runs
it, and `messages` sees that no error's text leaves. Flower has no setting for any of this, so
`main`, `messages`, `clock` and `forking` use its private API.
"""
