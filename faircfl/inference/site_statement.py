"""This module gives the privacy statement of a site's own export, from that site's ledger."""

from dataclasses import replace

from client_app.site.kept_model import KeptModel
from client_app.site.ledger import charges_of, has_let_rows_recur
from client_app.site.spent import charges_in_run
from continual.privacy.spending import add_up, composed_epsilon
from faircfl.core.errors import UserError
from server_app.results.privacy_statement import Statement, epsilon_text, statement_of


def site_statement(kept: KeptModel) -> Statement:
    """Return the statement on all that a site has sent so far in the run of one of its models."""
    folder, run, task = kept.folder.parent, kept.file.run, kept.record.task
    if task.epsilon is None:
        return statement_of(None, "site")
    try:
        charges = charges_in_run(folder, run)
    except UserError:  # its text would name the site's paths
        charges = []
    if not charges:
        return Statement(
            "No privacy guarantee can be stated.",
            ["The site's ledger is lost or out of date, or has no record of this run."],
        )
    person = task.tables.stated.person if task.tables.stated else None
    spending = add_up({kept.record.name: charges}, person, has_let_rows_recur(folder, run))
    statement = statement_of(spending, "site")
    periods = {charge.period for charge in charges}
    total = max(each.total for each in charges_of(folder) if each.period in periods)
    all_runs = (
        "Over all runs in the ledger, the costliest of these periods has "
        f"spent ε = {epsilon_text(composed_epsilon([total]))}."
    )
    return replace(statement, details=[*statement.details, all_runs])
