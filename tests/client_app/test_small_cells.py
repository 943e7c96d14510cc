"""Nothing about fewer samples than `min_count` leaves a client."""

import json

import network
import numpy as np
import pandas as pd
import pytest
from clinics import COLUMNS, RIDGE, run_on, save, save_site, table_of, visits, weights
from hypothesis import given, strategies as st
from support import status

import faircfl
from client_app import wire
from continual.privacy.small_cells import merged_bins

FEWEST = 5
LARGE = table_of("ab", [1, 2])
# A rare group, a class with few test samples, and a site with hardly any data.
TABLE = pd.concat(
    [
        LARGE.assign(sex=LARGE["sex"].mask(LARGE["age"] > 68, "intersex")),
        visits("c", 1, 20),
        visits("d", 1, 4),
    ]
)
RARE_CLASS = visits("a", 2, 3).assign(ill="leprosy")


def recording(headers):
    """An intercept that adds every reply's header to the list."""

    def intercept(message, deliver):
        reply = deliver(message)
        if wire.HEADER in reply.content:
            headers.append(json.loads(wire.header_of(reply.content)))
        return reply

    return intercept


def sent_by(folder, table, *lines):
    """Every reply's header."""
    headers, path = [], save(table, folder.with_suffix(".csv"))
    grid = network.simulated(intercept=recording(headers))
    network.run_on(
        grid, folder, *COLUMNS, f"data.path={path}", "data.group=sex", *lines, base=RIDGE
    )
    return headers


def words_of(headers):
    """A simulation's notes are about the whole file, and a real site sends none."""
    for header in headers:
        header.get("simulated", {}).pop("notes", None)
    return json.dumps(headers)


def sizes(headers):
    """How many samples each cell describes."""
    for hello in (header for header in headers if "moments" in header):
        yield from (n for row in hello["simulated"]["partition"] for n in row[3:])
        yield from (n for moments in hello["moments"].values() for row in moments[:1] for n in row)
    for answer in (answer for header in headers for answer in header.get("answers", {}).values()):
        for counts in (answer, answer.get("steering") or {}):
            yield from (total for _, total in counts.get("counts", {}).values())
            yield from (t for own in counts.get("groups", {}).values() for _, t in own.values())
        yield from (n for bins in answer.get("bins") or () for n in bins.values())
        for model in answer.get("margins", {}).values():
            yield from (n for bins in model.values() for pair in bins.values() for n in pair)
        yield answer.get("samples", 0)


def test_no_reply_describes_fewer_samples_and_the_scores_say_so(tmp_path):
    assert set(range(1, FEWEST)) <= set(sizes(sent_by(tmp_path / "open", TABLE)))
    folder = tmp_path / "guarded"
    headers = sent_by(folder, TABLE, f"min_count={FEWEST}")
    assert min(filter(None, sizes(headers))) == FEWEST
    assert "intersex" not in words_of(headers)
    page = faircfl.write_report([folder]).read_text()
    assert "Small groups are counted as unknown" in page and "c (under 5)" in page
    assert "none of their classes reaches min_count=5: d" in page
    assert faircfl.resume(folder, quiet=True).figures["auroc"] > 0.9


def test_a_rare_class_is_in_neither_the_model_nor_the_counts(tmp_path):
    folder, limit = tmp_path / "guarded", f"min_count={FEWEST}"
    headers = sent_by(folder, pd.concat([LARGE, RARE_CLASS]), limit)
    assert "leprosy" not in words_of(headers) and "yes" in words_of(headers)
    assert b"leprosy" not in (folder / "model.safetensors").read_bytes()
    assert np.array_equal(weights(folder), weights(run_on(LARGE, tmp_path / "n", "data.group=sex")))
    assert any(
        "neither trained on nor scored, at a" in note["text"] for note in status(folder)["notes"]
    )


@given(st.dictionaries(st.integers(0, 40), st.integers(0, 9)), st.integers(1, 12))
def test_merged_bins_are_large_enough_and_keep_every_sample_or_none(bins, fewest):
    merged, total = merged_bins(bins, fewest), sum(bins.values())
    assert all(count >= fewest for count in merged.values())
    assert sum(merged.values()) == (total if total >= fewest else 0)
    assert fewest > 1 or merged == {number: count for number, count in bins.items() if count}


@pytest.fixture
def labels_sent(tmp_path):
    """Runs a real site with its `own` settings, and returns the labels that it names."""
    save_site(tmp_path, "a", 1, pd.concat([visits("a", 1), RARE_CLASS]))
    base = [*RIDGE, "data=sites", "data.label=ill", "scenario.clients=1", "scenario.tasks=1"]
    folders = (tmp_path / f"run-{number}" for number in range(9))

    def run_site(own, *lines):
        headers, node = [], network.site("a", tmp_path / "a", tmp_path / "state", **own)
        grid = network.RealSites({2: node}, recording(headers))
        network.run_on(grid, next(folders), "faults.join_timeout=0", *lines, base=base)
        return headers[1]["answers"]["a"]["labels"]

    return run_site


def test_the_server_can_raise_a_sites_count_but_not_lower_it(labels_sent):
    assert labels_sent({}) == ["leprosy", "no", "yes"]
    assert labels_sent({"min_count": 5}, "min_count=1") == ["no", "yes"]
    assert labels_sent({}, "min_count=5") == ["no", "yes"]
