"""Stored configurations, completed with what their release did before a key existed."""

from typing import Any

from faircfl.config.sources import is_public

_FEDCIL = "continual.methods.fedcil.FedCIL"
_SITES = "continual.data.sites.Sites"
_IMAGE_READERS = ("continual.data.images.Images", _SITES)
_RELEASED_FEDCIL = {"name": "fedcil", "_target_": "continual.methods.fedcil.FedCil"}


def _with_first_readers(config: dict[str, Any]) -> dict[str, Any]:
    data = config.get("data")
    if "train_alone" in config or not isinstance(data, dict):  # a key that format 1 lacked
        return config
    if data.get("_target_") == _SITES:  # it compared no spellings between files
        config = config | {"data": data | {"exact_names": True}}
    return config if is_public(str(data.get("_target_"))) else {"reader_version": 1} | config


def _with_first_precision(config: dict[str, Any]) -> dict[str, Any]:
    """What format 1 called `auto` never chose bfloat16 on a CPU."""
    is_open = config.get("precision") == "auto" and "train_alone" not in config
    return config | {"precision": "gpu"} if is_open else config


def upgraded(config: dict[str, Any]) -> dict[str, Any]:
    """Format 1 steered by the log that it scored, dealt out no test rows, and had no calendar."""
    config = _with_first_precision(_with_first_readers(config))
    config = {"steer_on": config.get("evaluate_on", "test"), "train_alone": False} | config
    data = config.get("data")
    if isinstance(scenario := config.get("scenario"), dict):
        # Without skew there is nothing to deal, so such a run is what a new one would be.
        deals = scenario.get("dirichlet") is None
        # Likewise without periods, though a plug-in may give some with no option that says so.
        is_ours = isinstance(data, dict) and str(data.get("_target_")).startswith("continual.data.")
        follows = is_ours and config["data"].get("task") is None
        config["scenario"] = {
            "deal_tests": deals,
            "leave": 0.0,
            "follow_periods": follows,
        } | scenario
    if isinstance(data, dict) and data.get("encoder") not in (None, "edges"):
        config = {"encoder_precision": "float32"} | config
    # Until their depth was measured, 16-bit images were scaled from all 16 bits.
    if isinstance(data, dict) and data.get("_target_") in _IMAGE_READERS:
        config["data"] = data | {"bits": data.get("bits", 16)}
    method = config.get("method")
    # The built-in choice stored every option, so the class's new name is all that differs.
    if isinstance(method, dict) and method.items() >= _RELEASED_FEDCIL.items():
        config["method"] = method = method | {"_target_": _FEDCIL}
    # Until it could keep generators, FedCIL averaged them.
    if isinstance(method, dict) and method.get("_target_") == _FEDCIL:
        config["method"] = method | {"generators": method.get("generators", "averaged")}
    return config
