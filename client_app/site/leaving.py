"""A site that has left a run tells it only that, and keeps the server's receipt."""

from pathlib import Path

from client_app.protocol import Receipt
from client_app.site.log import Entry, append_entries
from continual.data.files import explaining_read_errors
from continual.runtime.storage import write_atomically

MARK_FILE, RECEIPT_FILE = "left", "receipt.json"


def has_left(site_folder: Path, run: str) -> bool:
    return (site_folder / run / MARK_FILE).exists()


def mark_as_left(site_folder: Path, run: str) -> None:
    """Make the site's node refuse all further requests of a run. This is safe to repeat."""
    if not has_left(site_folder, run):
        write_atomically(site_folder / run / MARK_FILE, b"")
        append_entries(site_folder, Entry(event="left", run=run, text="The site has left the run."))


def keep_receipt(site_folder: Path, run: str, receipt: Receipt) -> None:
    write_atomically(site_folder / run / RECEIPT_FILE, receipt.model_dump_json(indent=2).encode())


def stored_receipt(site_folder: Path, run: str) -> Receipt | None:
    """Return the receipt that the server has sent for a run, if it has."""
    path = site_folder / run / RECEIPT_FILE
    if not path.exists():
        return None
    with explaining_read_errors(path, "a receipt"):
        return Receipt.model_validate_json(path.read_bytes())
