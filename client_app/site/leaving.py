"""A site that has left a run tells it only that, and keeps the server's receipt."""

from pathlib import Path

from client_app.protocol.requests import Receipt
from client_app.site.log import Entry, append_entries
from continual.data.files import explaining_read_errors
from continual.runtime.storage import write_atomically

MARK_FILE, RECEIPT_FILE = "left", "receipt.json"


def has_left(site_folder: Path, run: str) -> bool:
    return any((folder / MARK_FILE).exists() for folder in (site_folder, site_folder / run))


def mark_as_left(site_folder: Path, run: str | None) -> None:
    """Make the site's node refuse all further requests of a run. This is safe to repeat.

    With None it refuses every run, also a new one, until its engineer deletes the mark.
    """
    mark = site_folder / (run or "") / MARK_FILE
    if not mark.exists():
        write_atomically(mark, b"")
        text = "The site has left the run." if run else "The site has left all runs."
        append_entries(site_folder, Entry(event="left", run=run, text=text))


def keep_receipt(site_folder: Path, run: str, receipt: Receipt) -> None:
    write_atomically(site_folder / run / RECEIPT_FILE, receipt.model_dump_json(indent=2).encode())


def stored_receipt(site_folder: Path, run: str) -> Receipt | None:
    """Return the receipt that the server has sent for a run, if it has."""
    path = site_folder / run / RECEIPT_FILE
    if not path.exists():
        return None
    with explaining_read_errors(path, "a receipt"):
        return Receipt.model_validate_json(path.read_bytes())
