"""A model's file has one form, in the server's folder and at a site."""

from pydantic import BaseModel

from client_app.protocol.fields import Owner, Tally
from client_app.protocol.requests import Agreement
from continual.calibration import Calibration
from continual.data.tables.hashed.categories import CategoryCounts


class ModelFile(BaseModel):
    """A model's file holds these values beside its arrays."""

    model: dict[str, object]
    agreement: Agreement
    clients: dict[str, list[int]]  # the version of each client's last state, if it ever trained
    tasks: dict[str, Tally]  # the task that each client was in, or 0 before its first
    run: str
    calibrations: dict[Owner, Calibration]
    categories: CategoryCounts
    number: int
    round: int  # the round that left this model
