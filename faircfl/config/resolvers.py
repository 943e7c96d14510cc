"""The conditions that our YAML files use, as in `${faircfl.when:${.federate},0.6,0.0}`."""

from omegaconf import OmegaConf

from faircfl.config.sources import is_users_own, names_clients

_VECTOR_MODELS = ("faircfl.Auto", "faircfl.Mlp")


def when(condition: object, then: object, otherwise: object) -> object:
    return then if condition else otherwise


def unless(*given: object) -> object:
    """The last argument, unless one of the others is set."""
    return None if any(given[:-1]) else given[-1]


def edges_for(model: str, kind: str) -> str | None:
    """Images stay images for a model that needs them, and where new domains rotate them."""
    return "edges" if model in _VECTOR_MODELS and kind != "domain" else None


def joins_sites(client_column: str | None, source: str, train_alone: bool) -> bool:
    """Whether the data names its clients, and they train together."""
    return names_clients(source, client_column) and not train_alone


def is_plain_file(client_column: str | None, task_column: str | None, source: str) -> bool:
    """Whether the data is the user's own, and the scenario makes up its clients and tasks."""
    return is_users_own(source) and not names_clients(source, client_column) and not task_column


def register() -> None:
    for resolver in (when, unless, edges_for, joins_sites, is_plain_file):
        OmegaConf.register_new_resolver(f"faircfl.{resolver.__name__}", resolver, replace=True)
