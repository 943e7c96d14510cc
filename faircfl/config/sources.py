"""What kind of data a `data._target_` reads."""

_OURS = "continual.data."
_PUBLIC = ("digits", "emnist", "mnist", "cifar100", "emotions", "covertype")


def is_public(source: str) -> bool:
    return source.startswith(tuple(f"{_OURS}{module}." for module in _PUBLIC))


def is_users_own(source: str) -> bool:
    """Whether one of our readers takes it from the user's files or program."""
    return source.startswith(_OURS) and not is_public(source)


def names_clients(source: str, client_column: str | None) -> bool:
    return client_column is not None or source == f"{_OURS}sites.Sites"
