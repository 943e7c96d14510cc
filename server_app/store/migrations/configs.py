"""This module brings a stored configuration to format 3, one format at a time."""

from dataclasses import dataclass, field
from typing import Any

from faircfl.config.sources import is_public

Json = dict[str, Any]

# A part that this release no longer has, so that today's takes over when a run goes on.
OLD_READER, OLD_SELECTOR = "reader", "selector"

# Formats 1 and 2 named a class by its module. These are all the modules that offered each.
_BUILT_IN = {
    "continual.data.cifar100": "Cifar100",
    "continual.data.covertype": "Covertype",
    "continual.data.digits": "Digits",
    "continual.data.emnist": "Emnist",
    "continual.data.emotions": "Emotions",
    "continual.data.images": "Images",
    "continual.data.in_memory": "ArrayData FrameData",
    "continual.data.mnist": "FashionMnist Mnist",
    "continual.data.npz": "Npz",
    "continual.data.sites": "Sites",
    "continual.data.table": "Table",
    "continual.methods.ewc": "Ewc FedAvgEwc",
    "continual.methods.experience_replay": "FedAvgEr",
    "continual.methods.fedavg": "FedAvg",
    "continual.methods.fedcil": "FedCIL",
    "continual.methods.fedcil.method": "FedCIL",
    "continual.methods.fedprox": "FedProx",
    "continual.methods.fedweit": "FedWeit",
    "continual.methods.fedweit.method": "FedWeit",
    "continual.methods.frozen": "Frozen",
    "continual.methods.gem": "FedAvgGem Gem",
    "continual.methods.gradient": "GradientMethod",
    "continual.methods.joint": "Joint",
    "continual.methods.lwf": "FedAvgLwf",
    "continual.methods.majority": "Majority",
    "continual.methods.qfedavg": "QFedAvg",
    "continual.methods.ridge": "Ridge TunedRidge",
    "continual.methods.ridge.method": "Ridge TunedRidge",
    "continual.models.auto": "Auto",
    "continual.models.cnn": "Cnn",
    "continual.models.lenet": "LeNet5",
    "continual.models.lstm": "Lstm",
    "continual.models.mlp": "Mlp",
    "continual.models.resnet": "ResNet18",
    "continual.models.vgg": "Vgg",
    "strategies.selectors.baselines": "Everyone Random RoundRobin",
    "strategies.selectors.debt": "Debt",
    "strategies.selectors.fairfedcs": "FairFedCs",
    "strategies.selectors.literature": "FairFedCs Oort PowerOfChoice Ucb",
    "strategies.selectors.oort": "Oort",
    "strategies.selectors.power_of_choice": "PowerOfChoice",
    "strategies.selectors.superseded": "FairFedCs Oort PowerOfChoice Ucb",
    "strategies.selectors.thesis": "Dynamic LowAccuracy LowAverage LowParticipation",
    "strategies.selectors.ucb": "Ucb",
    "strategies.tracking": "MLflow TensorBoard",
}
_STABLE_NAMES = {
    f"{module}.{name}": f"faircfl.{name}"
    for module, names in _BUILT_IN.items()
    for name in names.split()
}
_TABLE_READERS = ("faircfl.Covertype", "faircfl.FrameData", "faircfl.Sites", "faircfl.Table")
# These picked by other rules than today's classes of the same names. `Ucb` has not changed.
_OLD_SELECTORS = {
    f"strategies.selectors.{module}.{name}"
    for module in ("literature", "superseded")
    for name in ("FairFedCs", "Oort", "PowerOfChoice")
}
_STUDIES_OF_SELECTORS = ("churn", "study", "study_churn", "thesis")
_OLD_FEDCIL = ("continual.methods.fedcil.FedCil", "continual.methods.fedcil.method.FedCil")
# That class's defaults, where they differ from those of `FedCIL`.
_OLD_FEDCIL_DEFAULTS = {
    "local_steps": 400,
    "server_steps": 100,
    "learning_rate": 1e-4,
    "initial_deviation": 0.02,
    "noise": 126,
    "replay_scope": "own",
    "label_scale": 1.0,
    "fake_class_weight": 1.0,
    "matching": 0.0,
}


@dataclass(frozen=True)
class MigratedConfig:
    """This is a configuration of format 3, with what older formats kept inside theirs.

    Attributes:
        config: the settings.
        notices: what presets and the fitting to the data chose.
        to_fit: the scenario's keys that will follow the data when a planned run begins.
        replaced: `OLD_READER` and `OLD_SELECTOR`, if the run has played rounds with them.
    """

    config: Json
    notices: list[str] = field(default_factory=list)
    to_fit: dict[str, int] = field(default_factory=dict)
    replaced: list[str] = field(default_factory=list)


def migrate_config(config: Json, has_played: bool) -> MigratedConfig:
    """Return a configuration of format 1 or 2 in format 3.

    Args:
        config: as it was stored. A sweep of format 2 can hold some of format 1.
        has_played: whether the run has any round. One without is wholly this release's.
    """
    if "train_alone" not in config:  # every configuration of format 2 has that key
        config = _from_1_to_2(config)
    return _from_2_to_3(_with_later_keys(config), has_played)


def _from_1_to_2(config: Json) -> Json:
    # Format 1 steered by the log that it scored.
    config = {"steer_on": config.get("evaluate_on", "test"), "train_alone": False} | config
    if config.get("precision") == "auto":  # which never chose bfloat16 on a CPU
        config["precision"] = "gpu"
    source = _target(config, "data")
    if source == "continual.data.sites.Sites":  # it compared no spellings between files
        config["data"] = config["data"] | {"exact_names": True}
    if source in _STABLE_NAMES and not is_public(_STABLE_NAMES[source]):
        config["reader_version"] = 1
    return config


def _with_later_keys(config: Json) -> Json:
    """Add the keys that format 1 and the first runs of format 2 lack, with what those runs did."""
    config, source = dict(config), _target(config, "data")
    if isinstance(scenario := config.get("scenario"), dict):
        # No test rows were dealt out, and no calendar was followed. Without skew or periods that
        # makes no difference, so such a run is given today's defaults, and reports pool the two.
        has_no_periods = source.startswith("continual.data.") and config["data"].get("task") is None
        config["scenario"] = {
            "deal_tests": scenario.get("dirichlet") is None,
            "leave": 0.0,
            "follow_periods": has_no_periods,
        } | scenario
    if source and _has_pretrained_encoder(config):
        config.setdefault("encoder_precision", "float32")
    if source in ("continual.data.images.Images", "continual.data.sites.Sites"):
        config["data"] = {"bits": 16} | config["data"]  # deep images were scaled from all 16 bits
    if _target(config, "method") in _OLD_FEDCIL:
        renamed = {"_target_": "continual.methods.fedcil.FedCIL"}
        config["method"] = _OLD_FEDCIL_DEFAULTS | config["method"] | renamed
    if _STABLE_NAMES.get(_target(config, "method")) == "faircfl.FedCIL":
        config["method"] = {"generators": "averaged"} | config["method"]
    return config


def _from_2_to_3(config: Json, has_played: bool) -> MigratedConfig:
    config, replaced = dict(config), []
    notices, to_fit = config.pop("notices", []), config.pop("to_fit", {})
    config.pop("column_kinds", None)  # the model's inputs show them
    config.setdefault("privacy", {"epsilon": None, "exact": False})  # no noise was added
    if isinstance(config.get("fairness"), dict):
        config["fairness"] = dict(config["fairness"])
        config["fairness"].setdefault("similarity", "participation")  # the only kind there was
    if config.pop("reader_version", 2) == 1 and has_played:
        replaced.append(OLD_READER)
    if isinstance(config.get("scenario"), dict):
        is_study = config.get("experiment") in _STUDIES_OF_SELECTORS
        no_crowd = {"class_skew": 0.0, "samples_per_class": None, "size_spread": 0.0}
        config["scenario"] = config["scenario"] | {"learn_every_task": not is_study} | no_crowd
        config["scenario"] |= {"class_order": None, "held_out": None}
    if _target(config, "strategy") in _OLD_SELECTORS and has_played:
        replaced.append(OLD_SELECTOR)
        # Reports group runs by this name, and must not pool the two forms of a selector.
        config["strategy"] = config["strategy"] | {"name": f"old_{config['strategy'].get('name')}"}
    if _target(config, "data") in _STABLE_NAMES and _has_pretrained_encoder(config):
        # No revision was recorded, and text was pooled by the mean, whatever the model declares.
        config["data"] = config["data"] | {"encoder": f"{config['data']['encoder']}@unpinned"}
    if _STABLE_NAMES.get(_target(config, "data")) in _TABLE_READERS:
        config["data"] = {k: v for k, v in config["data"].items() if k != "category_width"}
        if has_played:  # it keeps its features, so reports must not pool it with today's runs
            config["data"]["name"] = f"old_{config['data'].get('name')}"
    for group in ("data", "model", "method", "strategy"):
        if stable := _STABLE_NAMES.get(_target(config, group)):
            config[group] = config[group] | {"_target_": stable}
    if isinstance(callbacks := config.get("callbacks"), list):
        config["callbacks"] = [_STABLE_NAMES.get(str(name), name) for name in callbacks]
    return MigratedConfig(config, notices, to_fit, replaced)


def _has_pretrained_encoder(config: Json) -> bool:
    return config["data"].get("encoder") not in (None, "edges")


def _target(config: Json, group: str) -> str:
    """Return the class that a group names, or "" if the group is missing or damaged."""
    entry = config.get(group)
    return str(entry.get("_target_")) if isinstance(entry, dict) else ""
