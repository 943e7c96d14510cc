"""A real site leaves, and the server withdraws it and sends it a receipt."""

import os
import shutil

import numpy as np
import pytest
from clinics import RIDGE, save_site, weights
from flwr.app import Error, Message
from network import RealSites, resume_on, run_on, schema_of, site
from remains import chunks_of, holders
from support import records, status

import faircfl
from client_app import joined_arrays, wire
from client_app.protocol.requests import EvaluateRequest, ModelRequest, ReceiptRequest, TrainRequest
from client_app.site.leaving import mark_as_left, stored_receipt
from continual.runtime.numbered_models import model_numbers
from continual.runtime.storage import load_state
from faircfl.cli import main
from faircfl.core.errors import UserError
from server_app.store.stored_run import StoredRun

SITES = [*RIDGE, "data=sites", "data.label=ill", "scenario.tasks=2"]
FEDAVG = [line for line in SITES if not line.startswith("method")]
FEDAVG += ["method=fedavg", "method.local_steps=1"]


class Federation:
    """Real sites with two months each. `intercept(site, message)` may return a reply."""

    def __init__(self, root, names="ab", **rules):
        self.root, self.folder, self.updates = root, root / "run", {}
        self.intercept = lambda name, message: None
        for name in names:
            for month in (1, 2):
                save_site(root / "sites", name, month)
        self.schema = schema_of([root / "sites"], root / "schema.yaml", "data.label=ill")
        self.nodes = {
            node: site(name, root / "sites" / name, root / name, **rules)
            for node, name in enumerate(names, 2)
        }

    def run(self, *lines, base=SITES):
        count = [f"scenario.{key}={len(self.nodes)}" for key in ("clients", "clients_per_round")]
        run_on(self._grid(), self.folder, self.schema, *count, *lines, base=base)

    def resume(self):
        resume_on(self._grid(), self.folder)

    def leave(self, name):
        mark_as_left(self.root / name, self._id)

    def leave_at(self, leaver, kind, round_):
        def intercept(name, message):
            if name == leaver and is_a(kind, message) and message.metadata.group_id == str(round_):
                self.leave(name)

        self.intercept = intercept

    def receipt(self, name):
        found = stored_receipt(self.root / name, self._id)
        return found and ("\n".join(found.removed), "\n".join(found.stays))

    def received(self, name):
        return sorted((self.root / name / self._id / "models").glob("*"))

    def holders(self, name):
        return holders(self.folder, self.updates[name])

    @property
    def _id(self):
        return StoredRun.open(self.folder, with_status=False).id

    def _grid(self):
        def intercept(message, deliver):
            name = self.nodes[message.metadata.dst_node_id]["name"]
            reply = self.intercept(name, message) or deliver(message)
            if is_a(TrainRequest, message) and wire.REFUSAL not in reply.content:
                joined_arrays.separate(reply.content)
                for record in reply.content.array_records.values():
                    for array in record.values():
                        self.updates.setdefault(name, []).extend(chunks_of(array.data))
            return reply

        return RealSites(self.nodes, intercept)


def is_a(kind, message):
    return message.metadata.message_type == kind.message_type


def assert_all_is_well(folder):
    assert not any(record["failures"] for record in records(folder))
    assert (status(folder)["state"], main(["status", str(folder)])) == ("finished", 0)


@pytest.fixture(scope="module")
def weights_of_a_alone(tmp_path_factory):
    alone = Federation(tmp_path_factory.mktemp("alone"))
    del alone.nodes[3]
    alone.run()
    return weights(alone.folder)


@pytest.mark.parametrize(
    ("kind", "round_"), [(TrainRequest, 2), (EvaluateRequest, 2), (ModelRequest, 2)]
)
def test_a_running_run_goes_on_as_if_it_never_had_the_site(
    kind, round_, weights_of_a_alone, tmp_path
):
    sites = Federation(tmp_path)
    sites.leave_at("b", kind, round_)
    sites.run()
    np.testing.assert_allclose(weights(sites.folder), weights_of_a_alone, atol=1e-6)
    assert sites.holders("a") and not sites.holders("b")
    assert_all_is_well(sites.folder)
    newest = sites.received("a")[-1]
    assert int(newest.stem) == status(sites.folder)["model"]
    assert all(load_state(model).values["calibrations"] for model in sites.received("a"))
    removed, stays = sites.receipt("b")
    assert "its part in the shared model" in removed and "older models" in removed
    for kept in ("its name", "other sites have received", "export", "backup"):
        assert kept in stays
    assert "stays in the model" not in stays and "run's folder" not in stays


def test_a_private_site_leaves_a_finished_run_when_that_is_resumed(tmp_path):
    sites = Federation(tmp_path, exact=False)
    sites.run(base=[line for line in SITES if not line.startswith("method.")])
    assert sites.holders("b")
    sites.leave("b")
    sites.resume()
    assert sites.holders("a") and not sites.holders("b")
    assert "its part in the shared model" in sites.receipt("b")[0]
    assert int(sites.received("a")[-1].stem) == model_numbers(sites.folder)[-1] == 4
    assert_all_is_well(sites.folder)


def test_another_node_cannot_leave_in_a_sites_name(tmp_path):
    sites = Federation(tmp_path)
    sites.run()
    sites.nodes[9] = site("b", tmp_path / "sites/b", tmp_path / "impostor")
    del sites.nodes[3]
    sites.leave("impostor")
    sites.resume()
    assert not status(sites.folder)["sites"]["b"]["withdrawn"] and sites.holders("b")
    assert "left" in status(sites.folder)["sites"]["node 9"]["problem"]
    assert sites.receipt("impostor") is None


def test_a_site_that_leaves_in_the_first_round_was_never_counted(weights_of_a_alone, tmp_path):
    sites = Federation(tmp_path)
    sites.leave_at("b", EvaluateRequest, 1)
    sites.run()
    np.testing.assert_allclose(weights(sites.folder), weights_of_a_alone, atol=1e-6)
    assert not sites.holders("b") and "stored no update" in sites.receipt("b")[1]
    assert_all_is_well(sites.folder)


def test_where_the_method_cannot_forget_the_receipt_says_so(tmp_path):
    sites = Federation(tmp_path)
    sites.leave_at("b", TrainRequest, 2)
    sites.run(base=FEDAVG)
    removed, stays = sites.receipt("b")
    assert "its part stays in the model, because every round's" in stays
    assert "shared model" not in removed
    assert [record["trained"] for record in records(sites.folder)] == [["a", "b"], ["a"]]
    assert_all_is_well(sites.folder)
    with pytest.raises(UserError, match="b has left already, and its part stays in the model"):
        faircfl.withdraw(sites.folder, "b")


def test_the_only_site_leaves_nothing_but_the_newest_model(weights_of_a_alone, tmp_path):
    sites = Federation(tmp_path)
    later = sites.nodes.pop(2)
    sites.run()
    before = weights(sites.folder)
    sites.leave("b")
    sites.resume()
    assert "stays in the model, because no other site has trained" in sites.receipt("b")[1]
    assert not sites.holders("b") and model_numbers(sites.folder) == [2]
    np.testing.assert_array_equal(weights(sites.folder), before)
    assert_all_is_well(sites.folder)
    sites.nodes[2] = later
    shutil.copy(tmp_path / "schema.yaml", tmp_path / "a")
    sites.resume()
    np.testing.assert_allclose(weights(sites.folder), weights_of_a_alone, atol=1e-6)


def test_a_receipt_that_was_lost_is_sent_again(tmp_path):
    sites, lost = Federation(tmp_path), []

    def intercept(name, message):
        if name == "b" and is_a(TrainRequest, message) and message.metadata.group_id == "2":
            sites.leave("b")
        if is_a(ReceiptRequest, message) and not lost:
            lost.append(name)
            return Message(Error(0, "lost"), reply_to=message)
        return None

    sites.intercept = intercept
    sites.run()
    assert lost == ["b"] and sites.receipt("b")
    assert_all_is_well(sites.folder)


def test_an_administrators_withdrawal_gets_a_receipt_which_knows_of_the_purge(tmp_path):
    sites = Federation(tmp_path)
    sites.run()
    faircfl.withdraw(sites.folder, "b")
    sites.resume()
    removed, stays = sites.receipt("b")
    assert sites.holders("b") and "sums" in stays and "sums" not in removed
    assert "SuperLink's database" in stays  # none of ours has started this server

    # What a kill in the next round leaves: a later total, and a half-written file.
    [part] = sites.folder.glob("memory/part_2_b-*/*")
    shutil.copy(part, next(sites.folder.glob("memory/total_1-*")) / "9.safetensors")
    shutil.copy(part, sites.folder / "checkpoints/.1.unfinished")
    faircfl.withdraw(sites.folder, "b", purge=True)
    assert not sites.holders("b")
    assert len(list(sites.folder.glob("memory/total_*"))) == 1
    sites.resume()
    removed, stays = sites.receipt("b")
    assert "sums" in removed and "sums" not in stays


@pytest.mark.parametrize("step", [pytest.param(1, marks=pytest.mark.slow), 9])
def test_a_kill_at_any_write_loses_nothing(step, weights_of_a_alone, tmp_path, monkeypatch):
    sites, fsync = Federation(tmp_path / "live"), os.fsync
    sites.run()
    sites.leave("b")
    copies, writes = [], 0

    def copy_as_a_kill_leaves_it(descriptor):
        nonlocal writes
        writes += 1
        if writes % step == 0 and not sites.receipt("b"):
            copies.append(shutil.copytree(sites.root, tmp_path / f"killed-{writes}"))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", copy_as_a_kill_leaves_it)
        sites.resume()
    receipt = sites.receipt("b")
    assert len(copies) > 20 // step
    for copy in copies:
        shutil.rmtree(sites.root)
        copy.rename(sites.root)
        sites.resume()
        np.testing.assert_allclose(weights(sites.folder), weights_of_a_alone, atol=1e-6)
        assert not sites.holders("b") and model_numbers(sites.folder) == [3, 4], copy.name
        assert set(sites.receipt("b")[0].splitlines()) >= set(receipt[0].splitlines())
        assert_all_is_well(sites.folder)
