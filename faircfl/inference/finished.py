"""This module opens the models that a run has stored: the shared one, and each client's own."""

from dataclasses import replace
from pathlib import Path

from client_app.protocol.fields import Owner
from client_app.site.own_parts import agreement_alone
from continual.building import make_setup, method_of
from continual.data.encoders.checkpoint import EDGES
from continual.data.names import listed, natural_key
from continual.data.readers.images import image_side
from continual.state import State
from faircfl.config.objects import with_checked_objects
from faircfl.config.schema import Config
from faircfl.core.errors import UserError
from faircfl.inference.origin import Origin
from faircfl.inference.scorer import Scorer, trained_labels
from faircfl.inference.server_origin import ServerOrigin
from faircfl.inference.site_origin import SiteOrigin, is_at_site
from server_app.trust.user_code import Code


class FinishedRun:
    """A finished run is a run, opened at its end or at a period that left a model.

    Args:
        folder: the run's folder, a real site's folder, or a site's folder for one run.
        state_dir: beside a run's folder, the folder of the real site whose states to use.
        portable: whether to compute on the CPU in float32, whatever the run used.
        number: which of the run's numbered models to open, or None for the newest.
        code: the code that the user has named.
        objects: the `method` and `model` that the run was given as Python objects.

    Attributes:
        origin: the folder, opened at the model.
        site: the name of the real site whose folder that is, or None for the run's own.
        config: the run's configuration.
        path: the run's folder, or the site's folder for the run.
        id: the run's id.
        number: the model's number.
        agreement: the form of the samples, their scaling and the labels.
        categories: for each column of categories, how often training saw each code.
        setup: the device and the precision to compute with.
        method: the run's method.
    """

    def __init__(
        self,
        folder: str | Path,
        state_dir: str | Path | None = None,
        portable: bool = False,
        number: int | None = None,
        code: Code = (),
        **objects: object,
    ) -> None:
        folder, device = Path(folder).expanduser().resolve(), "cpu" if portable else "auto"
        self.origin: Origin
        self.site: str | None = None
        if not is_at_site(folder):
            self.origin = ServerOrigin(folder, state_dir, device, number, code, objects)
        elif state_dir:
            raise UserError(f"{folder} is a site's own folder, so it needs no --state-dir")
        else:
            self.origin = SiteOrigin(folder, device, number, code, objects)
            self.site = self.origin.kept.record.name
        self.config: Config = with_checked_objects(self.origin.config, **objects)
        self.path, file = Path(self.config.output), self.origin.file
        self.id, self.number = file.run, file.number
        self.agreement, self.categories = file.agreement, file.categories
        self.setup = make_setup(self.config, self.agreement.spec, self.agreement.capacity)
        if portable:
            self.setup = replace(self.setup, bfloat16=False)
        self.method = method_of(self.config)

    @property
    def labels(self) -> list[str]:
        """Return the labels that the federation trained on, in natural order."""
        return trained_labels(self.agreement)

    @property
    def personal_clients(self) -> list[str]:
        """Return the clients that have a model of their own, in natural order."""
        if not self.method.personal:
            return []
        trained = (client for client, versions in self.origin.file.clients.items() if versions)
        return sorted(trained, key=natural_key)

    @property
    def takes_images(self) -> bool:
        """Return whether the run's data was images, be they pixels or encoded."""
        spec, data = self.agreement.spec, self.config.data
        if spec.kind == "image" or spec.encoded_from:
            return True
        # Format 1 did not record what an encoder took, but only readers of text have a length.
        return data.get("encoder") == EDGES or (bool(data.get("encoder")) and "length" not in data)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Return the channels, height and width of the images that the model or encoder takes."""
        spec, data = self.agreement.spec, self.config.data
        if spec.kind == "image":
            return spec.shape
        side = image_side(data.get("size"), data.get("encoder"))
        return spec.encoded_from or (1 if data.get("grey") else 3, side, side)

    def require_shared_model(self) -> None:
        if not self.method.has_shared_model:
            raise UserError("this run has no shared model: each client has only its own")

    def usual_client(self, client: str | None, shared: bool) -> str | None:
        """Return the client that was asked for. At a site, that is by default the site itself."""
        if client and shared:
            raise UserError("give only one of client and shared")
        if self.site is None or shared:
            return client
        if client not in (None, self.site):
            raise UserError(f"this folder holds only the models of {self.site}; leave out --client")
        if self.site in self.personal_clients:
            return self.site
        if not self.method.has_shared_model:
            raise UserError(
                f"this run has no shared model, and {self.site} had not trained by the time of "
                f"model {self.number}"
            )
        return None

    def scorer(self, client: str | None = None) -> Scorer:
        """Return a client's model, which is the shared one unless the client has its own.

        Raises:
            UserError: if the client is unknown or its state cannot be read, or if `client` is
                None and the run has no shared model.
        """
        owner: Owner = "personal" if client in self.personal_clients else "shared"
        return self.origin.finished(lambda: self._uncalibrated_scorer(client), owner)

    def _uncalibrated_scorer(self, client: str | None) -> Scorer:
        own = State()
        if self.method.personal and (client is not None or not self.method.has_shared_model):
            own = self._state_of(client)
        agreement = self.agreement
        if self.config.train_alone:
            agreement = agreement_alone(agreement, own)
        predictor = self.method.predictor(self.setup, self.origin.shared, own)
        return Scorer(agreement, self.setup, self.method, predictor, calibration=None)

    def _state_of(self, client: str | None) -> State:
        """Return a client's state as of this model. It is empty if the client never trained."""
        clients = self.origin.file.clients
        if client is None or client not in clients:
            raise UserError(f"each client has its own model; name one of {listed(clients, 30)}")
        return self.origin.state_of(client) if clients[client] else State()
