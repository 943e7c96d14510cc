"""The command line shows each of these errors as its message alone."""


class UserError(Exception):
    """This error reports a problem that the user can fix, in a setting, a file or a folder."""


class Diverged(UserError, FloatingPointError):
    """This error reports that training gave useless weights, and would do so again."""


class SimulatedFault(UserError):
    """A method raises this at a client to make that client fail, while the simulation goes on."""


class LogError(ValueError):
    """This error reports an evaluation log that cannot be scored, with the place and the cause."""
