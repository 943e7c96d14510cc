"""This module trains the model that a site would have if it had not joined."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path

from client_app.jobs import exact_job
from client_app.site.calibration import fit_at_site
from client_app.site.own_parts import agreement_alone
from client_app.site.periods import Periods
from continual.methods.alone import Alone
from continual.runtime.devices import limit_threads
from continual.runtime.storage import StateStore, Writer
from continual.state import State
from faircfl.config import plugins
from faircfl.core.errors import UserError
from faircfl.inference.finished import FinishedRun
from faircfl.inference.scorer import Scorer


def train_alone(run: FinishedRun, periods: Periods) -> Scorer:
    """Return the run's method without privacy, trained and calibrated on one site's rows.

    It learns the periods in turn, as under `control=alone`, in as many rounds as the model took.

    Raises:
        UserError: if the method fails.
    """
    limit_threads(run.config.threads)
    # The federation may never have heard of a label that is rare here.
    labels = list(dict.fromkeys([*run.agreement.labels, *periods.training_rows]))
    capacity = max(run.agreement.capacity, len(labels))
    agreement = run.agreement.model_copy(update={"labels": labels, "capacity": capacity})
    setup, own, writer = replace(run.setup, capacity=capacity), State(), Writer()
    # What the method keeps of the rows stays as private as the site's own folder.
    with tempfile.TemporaryDirectory(prefix=".alone-", dir=run.path) as scratch:
        method = Alone(plugins.load(run.config, "method"), StateStore(Path(scratch), writer))
        turns = math.ceil(run.origin.file.round / len(periods.names))
        taught = [n for n, task in periods.tasks.items() if any(p.count("train") for p in task)]
        if not taught:
            raise UserError("the site has no training rows")
        schedule = [n for n in taught for _ in range(1 if method.learns_in_one_turn else turns)]
        try:
            for round_, number in enumerate(schedule, 1):
                parts = [part for part in periods.tasks[number] if part.count("train")]
                job = exact_job(parts, method, setup, agreement, str(run.site), number)
                job = replace(job, round=round_, known=(), state=own)
                [trained] = method.train_together(setup, [job])
                if isinstance(trained, Exception):
                    raise UserError(str(trained) or type(trained).__name__)
                own = trained.state
        finally:
            writer.wait()
    agreement, predictor = agreement_alone(agreement, own), method.predictor(setup, State(), own)
    calibration = fit_at_site(method.method, setup, predictor, agreement, periods)
    return Scorer(agreement, setup, method, predictor, calibration)
