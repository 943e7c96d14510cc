"""`faircfl site leave` withdraws a site from its runs, and shows what the server then removed."""

import argparse
import time
from pathlib import Path

from client_app.protocol.requests import Receipt
from client_app.site.folder import run_ids
from client_app.site.leaving import MARK_FILE, mark_as_left, stored_receipt
from continual.data.names import printable
from faircfl.core.errors import UserError
from faircfl.site.flags import SHORT_ID, add_site_folder, chosen_run, existing_site_folder

NO_RECEIPT_YET = 1  # the exit status
POLL_SECONDS = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_site_folder(parser)
    parser.add_argument(
        "--run", metavar="ID", help="leave only this run (default: all, and new ones)"
    )
    parser.add_argument(
        "--wait", type=float, default=0, metavar="SECONDS", help="how long to wait for the receipts"
    )


def main(args: argparse.Namespace) -> int:
    folder = existing_site_folder(args)
    runs = [chosen_run(args.run, run_ids(folder))] if args.run else run_ids(folder)
    if not runs:
        raise UserError(
            f"the site in {folder} has taken part in no run. To stay out, stop its node"
        )
    for run in runs:
        mark_as_left(folder, run)
    if not args.run:
        mark_as_left(folder, None)
        print(printable(f"This site joins no new run until you delete {folder / MARK_FILE}."))
    deadline = time.monotonic() + args.wait
    while time.monotonic() < deadline and not _has_all_receipts(folder, runs):
        time.sleep(POLL_SECONDS)
    for run in runs:
        print(f"This site has left run {run[:SHORT_ID]}, and sends it no more data.")
        print(*map(printable, _receipt_lines(stored_receipt(folder, run))), sep="\n")
    return 0 if _has_all_receipts(folder, runs) else NO_RECEIPT_YET


def _has_all_receipts(folder: Path, runs: list[str]) -> bool:
    return all(stored_receipt(folder, run) for run in runs)


def _receipt_lines(receipt: Receipt | None) -> list[str]:
    if receipt is None:
        return [
            "The server has sent no receipt yet. It does so when the run next calls this site, or "
            "when a stopped run is resumed. Keep the node running, and give this command again."
        ]
    return [
        f"The server says that it has removed, on {receipt.time.astimezone():%Y-%m-%d at %H:%M}:",
        *(f"  - {line}" for line in receipt.removed or ["nothing"]),
        "What stays:",
        *(f"  - {line}" for line in receipt.stays),
    ]
