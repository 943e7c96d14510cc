"""The errors that the command line shows as one message, without a traceback."""


class UserError(Exception):
    """A problem that the user can fix: a setting, a file or a folder."""


class LogError(ValueError):
    """An evaluation log that cannot be scored. The message names the place and the cause."""
