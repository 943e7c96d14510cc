"""This benchmark runs a private service for 60 months on real nodes, and kills it twice."""

import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import score_coverage
from benchmarks.processes import CHECKOUT
from client_app.site.ledger import charges_of, transaction
from client_app.site.log import Entry, read_entries
from continual.privacy.budget import epsilon_of
from faircfl.cli import main as faircfl_command
from faircfl.core.errors import UserError
from faircfl.federation.local import LocalFederation
from server_app.store.stored_run import StoredRun, last_status

SITES, MONTHS = ("east", "west"), 60
NODE_KILLED_IN, SERVER_KILLED_IN = 20, 40
SETTINGS = "experiment=recommended data=sites scenario.clients=2 service=true poll_seconds=2"
PATIENCE = 1200  # seconds


def main(tables: str) -> None:
    """Deal NASS's rows out by site and month, serve them, and print what came of it."""
    table = pd.read_csv(Path(tables, "nass/nass.csv"), dtype=str).sample(frac=1, random_state=0)
    in_west = table.pop("site").str[-1].astype(int) % 2 == 1
    rows = {"east": table[~in_west], "west": table[in_west]}
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        table.drop(columns="year").to_csv(root / "sample.csv", index=False)
        draft = [str(root / "sample.csv"), "data.label=severe", f"--output={root / 'schema.yaml'}"]
        faircfl_command(["schema", *draft])
        federation = LocalFederation(root, root / "sites")
        try:
            _serve(federation, root, rows)
        finally:
            federation.stop()
        _describe(federation, root)


def _serve(federation: LocalFederation, root: Path, rows: dict[str, pd.DataFrame]) -> None:
    run = root / "run"

    def add_months(first: int, last: int) -> None:
        for site, own in rows.items():
            (root / "sites" / site).mkdir(parents=True, exist_ok=True)
            months = np.array_split(own["year"].argsort(kind="stable").to_numpy(), MONTHS)
            for month in range(first, last + 1):
                draft = root / "sites" / site / f"{pd.Period('2020-12') + month}.part"
                own.iloc[months[month - 1]].drop(columns="year").to_csv(draft, index=False)
                draft.rename(draft.with_suffix(".csv"))

    def wait_for_sums(month: int) -> None:
        """Wait until a site has just sent a month's sums, which the server has yet to store."""
        _wait(lambda: len(_sums_sent(federation, SITES[0])) >= month)

    for site in SITES:
        federation.approve(site, root / "schema.yaml")
    add_months(1, NODE_KILLED_IN)
    federation.start(SITES)
    overrides = f"{SETTINGS} data.schema={root / 'schema.yaml'} output={run}"
    federation.flwr("run", str(CHECKOUT), f'--run-config=overrides="{overrides}"')

    wait_for_sums(NODE_KILLED_IN)
    federation.stop_nodes(SITES[:1], grace=0)
    add_months(NODE_KILLED_IN + 1, MONTHS)
    _wait(lambda: _has_restarted(federation, SITES[0]))

    wait_for_sums(SERVER_KILLED_IN)
    federation.stop_server(grace=0)
    federation.start_server()
    federation.flwr("run", str(CHECKOUT), f'--run-config=resume="{run}"')
    wait_for_sums(MONTHS)
    _wait(lambda: last_status(run).state == "waiting")


def _has_restarted(federation: LocalFederation, site: str) -> bool:
    """Try to start a killed node, which Flower refuses for about a minute."""
    try:
        federation.start_node(site).wait_for("SuperNode ID")
    except UserError:
        federation.stop_nodes([site])
        time.sleep(10)
        return False
    return True


def _wait(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the service has stalled")
        time.sleep(0.2)


def _sums_sent(federation: LocalFederation, site: str) -> dict[str, list[str | None]]:
    """Return the checksums of the replies that held each release of sums, by that release."""
    sent = defaultdict(list)
    for entry in read_entries(federation.site_folder(site)):
        if isinstance(entry, Entry) and entry.request == "train" and entry.fields:
            answer = json.loads(entry.fields).get("answers", {}).get(site, {})
            if radius := answer.get("update", {}).get("radius"):  # which is noisy, and so unique
                sent[radius].append(entry.sha256)
    return sent


def _describe(federation: LocalFederation, root: Path) -> None:
    run = StoredRun.open(root / "run")
    failures = [(each["round"], f["stage"]) for each in run.rounds() for f in each["failures"]]
    print(f"{run.status.round} rounds, {run.status.model} models, failures: {failures}")
    nodes = []
    for site in SITES:
        folder, sent = federation.site_folder(site), _sums_sent(federation, site)
        charges, repeats = charges_of(folder), [each for each in sent.values() if each[1:]]
        with transaction(folder) as database:
            shares = "select total(share) as spent from releases group by charge, split"
            [most] = database.execute(f"select max(spent) from ({shares})").fetchone()
        log = run.log().query("client == @site and fresh")
        scored = log["class"].str.partition("@")[2].nunique()
        print(
            f"{site}: {len(sent)} releases of sums, {scored} months scored, {len(charges)} charges "
            f"of at most ε = {epsilon_of(max(each.total for each in charges)):.2f}, of which "
            f"at most {most:.1%} was drawn; {len(repeats)} sent again, "
            f"{sum(len(set(each)) == 1 for each in repeats)} of them with the same bytes"
        )
        nodes.append({"name": site, "data-path": root / "sites" / site, "state-dir": folder})
    score_coverage.print_coverage(run.path, nodes)
