"""Apart from its noisy values, nothing that a private site sends depends on any row."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from clinics import PRIVATE_RIDGE, RIDGE, save_site, visits
from network import RealSites, run_on, schema_of, site
from support import records

from client_app.protocol.requests import TrainRequest
from continual.data.scaling import prepare_inputs
from continual.data.schema.file import read_schema
from continual.data.schema.layout import Layout
from continual.data.tables.raw import table_spec
from continual.data.types import Scaling
from continual.methods.ridge.sums import Sums
from continual.methods.ridge.table_features import TableFeatures
from continual.privacy.coordinates import coordinates_of
from continual.privacy.noise import SeededNoise, SystemNoise, deviation_of
from continual.privacy.sums import NoisySums
from continual.runtime.storage import load_state

SITES = ["data=sites", "scenario.tasks=1"]
KEY = b"d" * 32  # by which the patients below are training rows

pytestmark = pytest.mark.entropy  # these tests put their own noise in the system's place


def noise_alone(self, values, sensitivity, rho):
    rng = np.random.default_rng(np.size(values))
    return rng.normal(0, deviation_of(sensitivity, rho), np.shape(values))


def replies_of(folder, data, schema, *lines, exact=False):
    """Runs a site for each folder in `data`, all with one secret key, and returns every reply."""
    replies, configs = [], {}

    def keep(message, deliver):
        reply = deliver(message)
        content = {key: dict(record) for key, record in reply.content.config_records.items()}
        for key, own in reply.content.array_records.items():
            content[key] = {name: (a.dtype, a.shape, a.data) for name, a in own.items()}
        replies.append((message.metadata.dst_node_id, message.metadata.message_type, content))
        return reply

    for number, path in enumerate(sorted(data.iterdir()), 2):
        home = folder / path.name
        configs[number] = site(path.name, path, home, exact=exact, split_key="secret")
        (home / "split.key").write_bytes(KEY)
    clients = f"scenario.clients={len(configs)}"
    base = [*(RIDGE if exact else PRIVATE_RIDGE), *SITES]
    run_on(RealSites(configs, keep), folder / "run", schema, clients, *lines, base=base)
    return sorted(replies, key=lambda reply: reply[0])


@pytest.mark.parametrize("exact", [False, True])
def test_one_row_changes_no_byte_but_through_the_noise(tmp_path, monkeypatch, exact):
    monkeypatch.setattr(SystemNoise, "add", noise_alone)
    first = visits("north", 1, size=60)
    changed = first.copy()
    changed.loc[0, ["sex", "age", "dose", "ill"]] = ["x", 1e6, np.nan, "rare"]
    for name, table in {"before": first, "after": changed}.items():
        save_site(tmp_path / name / "data", "north", 1, table)
        save_site(tmp_path / name / "data", "north", 2)
    schema = schema_of(
        [tmp_path / "after/data/north"], tmp_path / "s.yaml", "data.label=ill", "data.group=sex"
    )
    before, after = (
        replies_of(folder, folder / "data", schema, "scenario.tasks=2", exact=exact)
        for folder in (tmp_path / "before", tmp_path / "after")
    )
    assert [kind for _, kind, _ in before].count(TrainRequest.message_type) == 2
    assert (before != after) if exact else (before == after)


def test_a_private_site_learns_arrays_even_if_a_period_has_no_training_row(tmp_path):
    folder, rng = tmp_path / "data/north", np.random.default_rng(0)
    folder.mkdir(parents=True)
    empty = {"x_train": np.zeros((0, 2)), "y_train": np.zeros(0, str)}
    np.savez(folder / "2026-01.npz", **empty, x_test=np.ones((1, 2)), y_test=["rare"])
    np.savez(folder / "2026-02.npz", x=rng.normal(size=(40, 2)), y=["yes", "no"] * 20)
    schema = tmp_path / "s.yaml"
    schema.write_text("labels: [yes, no, rare]")
    replies_of(tmp_path, tmp_path / "data", f"data.schema={schema}", "scenario.tasks=2")
    assert [record["trained"] for record in records(tmp_path / "run")] == [["north"]] * 2


# For each case: its patient, and the values that an attacker tries in each column.
AGES, SEXES = range(30, 81, 2), ["female", "male"]
PATIENTS = {
    "one_class": (
        {"age": 34, "sex": "female", "district": "harbour"},
        {"age": AGES, "sex": SEXES, "district": ["harbour", "north", "east", "west"]},
    ),
    "one_flag": (
        {"age": 34, "sex": "female", "weight": 61, "hiv": 1},
        {"age": AGES, "sex": SEXES, "weight": range(55, 96, 2), "hiv": [1]},
    ),
}


def inputs_of(people, spec):
    raw = pd.DataFrame(people).reindex(columns=spec.columns)
    for key, column in spec.table.schema.by_key.items():
        if column.categories:
            raw[key] = raw[key].map({name: at for at, name in enumerate(column.categories)})
    return torch.from_numpy(prepare_inputs(spec, raw.to_numpy(np.float32), Scaling()))


def stored_for_site_a(run, prefix):
    [file] = run.glob(f"memory/{prefix}*1*a-*/*.safetensors")
    return load_state(file)


def read_from_exact_sums(run, spec, case, x, is_flag):
    """Returns the patient's features as the sums give them, and those of each candidate."""
    part = stored_for_site_a(run, "part")
    sums = Sums.empty(*part.arrays["totals"].shape)
    sums.add_part(part)
    features = TableFeatures(spec.table.inputs, 0, x.device, len(part.arrays["totals"]), None)
    tried = features(x).numpy()
    if case == "one_class":
        [label] = np.flatnonzero(sums.arrays["counts"] == 1)
        return sums.arrays["totals"][:, label], tried
    flag = np.flatnonzero((features(x * ~is_flag).numpy() != tried)[0])[:1]
    return sums.gram_rows(flag)[0], tried


def read_from_release(run, spec, case, x, is_flag):
    """Does the same with noisy sums, in which rows are measured from their labels' centres."""
    sums = NoisySums.of(stored_for_site_a(run, "release"))
    tried = coordinates_of(spec).encode(x).numpy()[:, sums.used]
    centres, totals = sums.centres, sums.totals
    if case == "one_class":
        label = spec.table.schema.labels.index("amyloid")
        return totals[label], tried - centres[label]
    products = sums.product_matrix() + centres.T @ totals + totals.T @ centres
    products += centres.T @ (sums.counts[:, None] * centres)
    return products[is_flag.numpy()[sums.used]][0], tried


@pytest.mark.parametrize("case", PATIENTS)
def test_the_server_can_read_a_patient_from_exact_sums_only(shared, tmp_path, monkeypatch, case):
    data, (patient, values) = shared / "input-cases/sites" / case, PATIENTS[case]
    kinds = ["data.binary=[hiv]"] if "hiv" in patient else []
    schema = schema_of(sorted(data.iterdir()), tmp_path / "s.yaml", "data.label=ill", *kinds)
    spec = table_spec(Layout.first(read_schema(tmp_path / "s.yaml"), may_grow=True))
    people = [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]
    x, is_flag = inputs_of(people, spec), torch.zeros(spec.shape, dtype=torch.bool)
    is_flag[[each.start for each in spec.table.inputs if each.column == "hiv"][:1]] = True

    def guess(name, exact):
        lines = ["method.features=128"] if exact else []
        replies_of(tmp_path / name, data, schema, *lines, exact=exact)
        read = read_from_exact_sums if exact else read_from_release
        found, tried = read(tmp_path / name / "run", spec, case, x, is_flag)
        return people[np.argmax(tried @ found / np.linalg.norm(tried, axis=1))]

    assert guess("exact", exact=True) == patient
    noise = SeededNoise(np.random.default_rng(0))
    monkeypatch.setattr(SystemNoise, "add", lambda self, *release: noise.add(*release))
    assert guess("private", exact=False) != patient
    # No other attack does much better, as the noise on each value outweighs a whole row.
    sums = NoisySums.of(stored_for_site_a(tmp_path / "private/run", "release"))
    assert sums.total_noise > sums.radius
    assert sums.product_noise > sums.radius**2
    if case == "one_class":  # the attack is sound, as it works on a release without its noise
        monkeypatch.setattr(SystemNoise, "add", lambda self, values, *_: np.array(values, float))
        assert guess("bare", exact=False) == patient
