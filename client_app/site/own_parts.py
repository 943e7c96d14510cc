"""A site adds to a new model what only it can: its personal state, and any missing calibration."""

from functools import cache

from client_app.protocol.fields import Owner
from client_app.protocol.requests import Agreement
from client_app.site.calibration import fit_at_site
from client_app.site.kept_model import KeptModel
from client_app.site.periods import Periods
from continual.building import make_setup, method_of
from continual.methods.alone import AloneState
from continual.runtime.devices import limit_threads
from continual.state import State


def add_own_parts(kept: KeptModel) -> None:
    """Store the parts that a model still lacks. The site must have approved its task."""
    config = kept.record.config(kept.folder)
    limit_threads(config.threads)
    method, agreement = method_of(config), kept.file.agreement
    owners: list[Owner] = []
    if method.personal and kept.has_trained:
        kept.keep_own_state()
        owners.append("personal")
    if method.has_shared_model:
        owners.append("shared")
    setup = make_setup(config, agreement.spec, agreement.capacity)
    periods = cache(lambda: Periods.of(kept))
    for owner in owners:
        if owner not in kept.calibrations():
            own = kept.own_state() if owner == "personal" else State()
            predictor = method.predictor(setup, kept.shared, own)
            its_agreement = agreement_alone(agreement, own) if config.train_alone else agreement
            if found := fit_at_site(method, setup, predictor, its_agreement, periods()):
                kept.keep_calibration(owner, found)


def agreement_alone(agreement: Agreement, own: State) -> Agreement:
    """Return the agreement of a client that trained alone, which knows only its own classes."""
    return agreement.model_copy(update={"known": AloneState.of(own).known})
