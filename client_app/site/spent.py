"""This module reads from a site's ledger what one of its runs has spent."""

from pathlib import Path

from client_app.site import log
from client_app.site.folder import LEDGER_FILE
from client_app.site.ledger import transaction
from continual.privacy.spending import Charge, Release


def charges_in_run(site_folder: Path, run: str) -> list[Charge]:
    """Return a run's charges with their releases, or none if the ledger is lost or out of date.

    Raises:
        SiteError: if the ledger cannot be read.
    """
    if not (site_folder / LEDGER_FILE).exists():
        return []
    with transaction(site_folder) as database:
        [stored] = database.execute("select count(*) from releases").fetchone()
        if stored < log.count_entries(site_folder, "spent"):
            return []
        charges = database.execute("select id, period, rho from charges where run = ?", [run])
        query = "select split, purpose, share from releases where charge = ?"
        return [
            Charge(period, rho, [*map(Release._make, database.execute(query, [number]))])
            for number, period, rho in charges.fetchall()
        ]
