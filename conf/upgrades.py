"""Stored configurations, completed with what their release did before a key existed."""

from typing import Any


def upgraded(config: dict[str, Any]) -> dict[str, Any]:
    """Format 1 steered by the log that it scored, and never dealt out test rows."""
    config = {"steer_on": config.get("evaluate_on", "test"), "train_alone": False} | config
    if isinstance(scenario := config.get("scenario"), dict):
        # Without skew there is nothing to deal, so such a run is what a new one would be.
        config["scenario"] = {"deal_tests": scenario.get("dirichlet") is None} | scenario
    return config
