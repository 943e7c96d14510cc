from faircfl.report.study.variants import Variant, arrange, flatten, short_names

BASE = {
    "data.name": "digits",
    "scenario.kind": "class",
    "scenario.clients_per_round": "3",
    "model.name": "acgan",
    "method.name": "fedcil",
    "method.c1": "1",
    "strategy.name": "random",
}
DYNAMIC = {"strategy.name": "dynamic", "strategy.watch": "daf"}
RIDGE = {"method.name": "ridge", "method.penalty": "2", "model.name": "features"}


def arranged(*changes):
    variants = arrange(Variant(BASE | change, frozenset(change)) for change in changes)
    return [(v.name, v.baseline and v.baseline.name, v.control) for v in variants]


def test_where_and_how_fast_a_run_went_is_not_its_variant():
    config = {"seed": 1, "engine": {"name": "ray"}, "control": None, "method": {"c1": 1.0}}
    assert flatten(config) == {"method.c1": "1"}


def test_a_selector_meets_random_under_the_same_method():
    assert arranged(RIDGE | DYNAMIC, DYNAMIC, RIDGE, {}) == [
        ("fedcil, random", None, None),
        ("fedcil, dynamic", "fedcil, random", None),
        ("ridge, random", "fedcil, random", None),
        ("ridge, dynamic", "ridge, random", None),
    ]


def test_an_option_is_named_only_where_it_varies():
    assert [row[0] for row in arranged({}, DYNAMIC, DYNAMIC | {"strategy.watch": "dff"})] == [
        "random",
        "dynamic, strategy.watch=daf",
        "dynamic, strategy.watch=dff",
    ]


def test_a_legend_names_only_what_each_ablation_changed():
    usual = {"method.c2": "1", "method.c3": "1"}
    changes = [{}, *({f"method.c{n}": "0"} for n in (1, 2, 3))]
    variants = arrange(Variant(BASE | usual | change, frozenset(change)) for change in changes)
    assert short_names(variants) == [
        f"fedcil, random{end}" for end in ("", ", c1=0", ", c2=0", ", c3=0")
    ]


def test_a_changed_option_meets_the_default():
    assert arranged({"method.c1": "0"}, {})[1][1] == "fedcil, random, method.c1=1"


def test_controls_go_by_their_name_and_meet_random():
    everyone = {"control": "everyone", "scenario.clients_per_round": "5"}
    no_replay = {"control": "no_replay", "method.c1": "0"}
    found = arranged(everyone, no_replay, {"strategy.name": "round_robin"}, DYNAMIC, {})
    assert found[2:] == [
        (name, "random", name) for name in ("no_replay", "round_robin", "everyone")
    ]


def test_a_lone_run_meets_its_own_method():
    alone = RIDGE | {"control": "alone", "train_alone": "true", "strategy.name": "everyone"}
    assert arranged({}, RIDGE | DYNAMIC, alone)[2] == ("alone", "ridge, dynamic", "alone")


def test_methods_that_all_train_everyone_are_not_controls():
    grid = [{"strategy.name": "everyone", "method.name": name} for name in ("ewc", "fedavg")]
    assert arranged(*grid) == [("fedavg", None, None), ("ewc", "fedavg", None)]


def test_nothing_is_compared_across_data_sets_or_scenarios():
    changes = [
        {},
        DYNAMIC | {"scenario.kind": "task"},
        {"control": "frozen", "data.name": "emnist"},
    ]
    assert [(v.setting, v.baseline) for v in arrange(Variant(BASE | c) for c in changes)] == [
        ("digits, class-incremental", None),
        ("digits, task-incremental", None),
        ("emnist, class-incremental", None),
    ]
