"""The errors that the command line shows as one message, without a traceback."""


class UserError(Exception):
    """A problem that the user can fix: a setting, a file or a folder."""


class Diverged(UserError, FloatingPointError):
    """Training ended with weights that are of no use, and would do so again."""


class LogError(ValueError):
    """An evaluation log that cannot be scored. The message names the place and the cause."""
