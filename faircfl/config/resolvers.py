"""Our YAML files call these functions, as in `${faircfl.when:${.federate},0.6,0.0}`."""

from omegaconf import OmegaConf

from faircfl.config.sources import is_users_own, names_clients

_VECTOR_MODELS = ("faircfl.Auto", "faircfl.Mlp")


def when(condition: object, then: object, otherwise: object) -> object:
    return then if condition else otherwise


def unless(*arguments: object) -> object:
    """Return the last argument, or None if any of the others is set."""
    *conditions, value = arguments
    return None if any(conditions) else value


def edges_for(model: str, scenario_kind: str) -> str | None:
    """Return the encoder `edges`, or None if the model or the new domains need whole images."""
    return "edges" if model in _VECTOR_MODELS and scenario_kind != "domain" else None


def joins_sites(client_column: str | None, source: str, train_alone: bool) -> bool:
    """Return whether the data names its clients, and they train together."""
    return names_clients(source, client_column) and not train_alone


def is_plain_file(client_column: str | None, task_column: str | None, source: str) -> bool:
    """Return whether the data is the user's own, and names neither clients nor tasks."""
    return is_users_own(source) and not names_clients(source, client_column) and not task_column


def register() -> None:
    """Make the functions above known to OmegaConf, each as `faircfl.NAME`."""
    for resolver in (when, unless, edges_for, joins_sites, is_plain_file):
        OmegaConf.register_new_resolver(f"faircfl.{resolver.__name__}", resolver, replace=True)
