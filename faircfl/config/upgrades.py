"""Stored configurations, completed with what their release did before a key existed."""

from typing import Any

_FEDCIL = "continual.methods.fedcil.FedCIL"
_RELEASED_FEDCIL = {"name": "fedcil", "_target_": "continual.methods.fedcil.FedCil"}


def upgraded(config: dict[str, Any]) -> dict[str, Any]:
    """Format 1 steered by the log that it scored, and never dealt out test rows."""
    config = {"steer_on": config.get("evaluate_on", "test"), "train_alone": False} | config
    if isinstance(scenario := config.get("scenario"), dict):
        # Without skew there is nothing to deal, so such a run is what a new one would be.
        deals = scenario.get("dirichlet") is None
        config["scenario"] = {"deal_tests": deals, "leave": 0.0} | scenario
    data = config.get("data")
    if isinstance(data, dict) and data.get("encoder") not in (None, "edges"):
        config = {"encoder_precision": "float32"} | config
    method = config.get("method")
    # The built-in choice stored every option, so the class's new name is all that differs.
    if isinstance(method, dict) and method.items() >= _RELEASED_FEDCIL.items():
        config["method"] = method = method | {"_target_": _FEDCIL}
    # Until it could keep generators, FedCIL averaged them.
    if isinstance(method, dict) and method.get("_target_") == _FEDCIL:
        config["method"] = method | {"generators": method.get("generators", "averaged")}
    return config
