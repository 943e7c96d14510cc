"""A real node with a small approved app, which fails in the way that each message names."""

import hashlib
import json
import os
import re
import shutil
import sqlite3
import uuid
from contextlib import closing

import pytest
from flower_support import wait_until
from support import write

from client_app.site.log import read_entries
from faircfl.federation.local import LocalFederation
from faircfl.federation.node.messages import FAILED, OTHER_KIND
from faircfl.federation.processes import family, living
from strategies.inbox import BROKEN_OFF

pytestmark = pytest.mark.slow

SITE, MARKER = "site-a", "Mrs-Marker-1948"
APP = {
    "pyproject.toml": """
[project]
name = "probe"
version = "1.0.0"
description = ""
license = "Apache-2.0"
[tool.flwr.app]
publisher = "test"
components = { serverapp = "probe_server:app", clientapp = "probe_client:app" }
config = { orders = "" }
""",
    # It sends each order that appears in a folder, and notes there each look and the reply.
    "probe_server.py": """
import time
from pathlib import Path
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import ServerApp
from strategies.inbox import puller

app = ServerApp()

@app.main()
def main(grid, context):
    pull = puller(grid)
    while not time.sleep(0.1):
        for order in Path(context.run_config["orders"]).glob("*.order"):
            order.unlink()
            content = RecordDict({"order": ConfigRecord({"do": order.stem})})
            ids = grid.push_messages([Message(content, grid.get_node_ids()[0], "query")])
            while not (replies := pull(ids)):
                order.with_suffix(".looked").touch()
                time.sleep(0.1)
            [reply] = replies
            text = reply.error.reason if reply.has_error() else reply.content["answer"]["text"]
            order.with_suffix(".draft").write_text(text)
            order.with_suffix(".draft").rename(order.with_suffix(".reply"))
""",
    "probe_client.py": """
import os, signal, sys
from importlib import import_module
from pathlib import Path
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()

@app.query()
def query(message, context):
    cell = Path(context.node_config["data-path"], "cell").read_text()
    match message.content["order"]["do"]:
        case "raise":
            float(cell)
        case "import":
            import_module(cell)
        case "exit":
            sys.exit(cell)
        case "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        case "crash-while-replying":
            runtime = sys.modules["flwr.supernode.runtime.run_clientapp"]
            runtime.push_objects = lambda *_, **__: os._exit(3)
    return Message(RecordDict({"answer": ConfigRecord({"text": "well"})}), reply_to=message)
""",
}
# Files in the node's folder set its clock, hold up its uploads, and get its number of tasks.
NODE_FAULTS = """
import datetime, sys, time, types
from pathlib import Path

if sys.argv[0].endswith("quick_node.py"):
    from flwr.supercore import date
    from flwr.supernode import start_client_internal as loop

    def now(tz):
        ahead = Path("ahead").stat().st_size if Path("ahead").exists() else 0
        return datetime.datetime.now(tz) + datetime.timedelta(seconds=ahead)

    def upload(*arguments, upload=loop.push_object_contents_from_iterable, **options):
        while Path("slow").exists():
            Path("uploading").touch()
            time.sleep(0.05)
        if not Path("cut").exists():
            upload(*arguments, **options)

    def push(push=loop._push_messages, **arguments):
        Path("tasks").write_text(str(len(arguments["state"].task_store)))
        push(**arguments)

    clock = types.SimpleNamespace(now=now)
    date.datetime = types.SimpleNamespace(datetime=clock, UTC=datetime.UTC)
    loop.push_object_contents_from_iterable, loop._push_messages = upload, push
"""


class Probe:
    """A run of the small app."""

    def __init__(self, federation, root):
        self.federation, self.root = federation, root
        self.node_folder, self.orders = root / "nodes" / SITE, root / uuid.uuid4().hex
        self.orders.mkdir()
        settings = f'--run-config=orders="{self.orders}"'
        answer = federation.flwr("run", str(root / "probe"), settings, "--format=json")
        self.run_id = json.loads(answer)["run-id"]

    def send(self, order):
        (self.orders / f"{order}.order").touch()

    def reply(self, order):
        file = self.orders / f"{order}.reply"
        wait_until(lambda: self.federation.nodes[SITE].require_running() or file.exists(), order)
        text = file.read_text()
        file.unlink()
        return text

    def ask(self, order):
        self.send(order)
        return self.reply(order)

    def last_entry(self):
        *_, entry = read_entries(self.node_folder / "state")
        assert entry.run == self.run_id
        return entry

    def change_database(self, statement):
        database = self.federation.server_folder / "superlink.db"
        with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
            assert connection.execute(statement).rowcount


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    from flwr.cli.build import build_fab_from_disk

    root = tmp_path_factory.mktemp("faults")
    write(root / "probe", APP)
    write(root, {f"sites/{SITE}/cell": MARKER, "faults/sitecustomize.py": NODE_FAULTS})
    (root / "temporary").mkdir()
    federation = LocalFederation(root, root / "sites")
    try:
        federation.start_server()
        federation.register(SITE)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", str(root / "faults"), prepend=os.pathsep)
            patch.setenv("TMPDIR", str(root / "temporary"))
            node = federation.start_node(SITE)
        sha256 = hashlib.sha256(build_fab_from_disk(root / "probe")).hexdigest()
        write(root / "nodes" / SITE, {"state/policy.toml": f'bundles = ["{sha256}"]'})
        node.wait_for("SuperNode ID")
        yield Probe(federation, root)
    finally:
        federation.stop()


@pytest.mark.parametrize(
    ("order", "detail"),
    [
        ("raise", f"could not convert string to float: '{MARKER}'"),
        ("import", f"No module named '{MARKER}'"),
        ("exit", f"the app exited: {MARKER}"),
        ("crash", "was killed by signal 9"),
        ("crash-while-replying", "exited with status 3"),
    ],
)
def test_a_failure_reaches_the_server_as_one_sentence_and_the_node_goes_on(order, detail, probe):
    assert probe.ask(order) == f"{SITE}: {FAILED}"
    assert probe.last_entry().event == "failed" and detail in probe.last_entry().text
    assert probe.ask("answer") == "well"

    files = [path for path in probe.federation.server_folder.rglob("*") if path.is_file()]
    held = b"".join(path.read_bytes() for path in files)
    assert FAILED.encode() in held and MARKER.encode() not in held


def test_a_node_keeps_no_finished_task(probe):
    assert probe.ask("answer") == "well"
    assert (probe.node_folder / "tasks").read_text() == "0"


def test_a_node_outlasts_its_temporary_folder_and_its_worker(probe):
    assert probe.ask("answer") == "well"
    shutil.rmtree(probe.root / "temporary")
    assert probe.ask("answer") == "well"
    _, worker, *_ = family(probe.federation.nodes[SITE].process)
    worker.kill()
    wait_until(lambda: not living([worker]), "its end")
    assert probe.ask("answer") == "well"


def test_the_server_is_not_held_up_by_an_upload(probe):
    (probe.node_folder / "slow").touch()
    probe.send("slowly")
    wait_until((probe.node_folder / "uploading").exists, "the upload")
    for _ in range(3):
        (probe.orders / "slowly.looked").unlink(missing_ok=True)
        wait_until((probe.orders / "slowly.looked").exists, "another look")
    (probe.node_folder / "slow").unlink()
    assert probe.reply("slowly") == "well"


def test_an_upload_that_breaks_off_becomes_an_error(probe):
    (probe.node_folder / "cut").touch()
    (probe.node_folder / "uploading").unlink(missing_ok=True)
    (probe.node_folder / "slow").touch()
    probe.send("cut")
    wait_until((probe.node_folder / "uploading").exists, "the upload")
    probe.change_database("UPDATE object_push_sessions SET expires_at = '2020-01-01 00:00:00'")
    assert probe.reply("cut") == BROKEN_OFF
    for name in ("slow", "cut"):
        (probe.node_folder / name).unlink()


def test_a_run_that_is_marked_as_an_agent_app_is_refused_though_its_bundle_is_approved(probe):
    marked = Probe(probe.federation, probe.root)
    signed_id = int.from_bytes(int(marked.run_id).to_bytes(8), signed=True)
    wait_until(
        lambda: (
            '"running"'
            in probe.federation.flwr("list", f"--run-id={marked.run_id}", "--format=json")
        ),
        "the run",
    )
    marked.change_database(f"UPDATE task SET type = 'flwr-agentapp' WHERE run_id = {signed_id}")
    assert marked.ask("answer") == f"{SITE}: {OTHER_KIND}"
    assert marked.last_entry().event == "refused" and "flwr-agentapp" in marked.last_entry().text


def test_a_clock_that_is_a_little_fast_works_and_one_that_is_far_out_is_named(probe):
    """It ends the node, so it comes last."""
    node, ahead = probe.federation.nodes[SITE], probe.node_folder / "ahead"
    ahead.write_bytes(bytes(30))
    assert probe.ask("answer") == "well"
    started = family(node.process)
    ahead.write_bytes(bytes(1000))
    assert node.process.wait(timeout=120) == 2
    assert re.search(r"faircfl: this machine's clock is 100\d s ahead of the server's", node.output)
    assert living(started) == []
