"""A site keeps each numbered model that arrives, so that it can predict without the server."""

from pathlib import Path

from pydantic import BaseModel

from client_app.protocol import ModelRequest, SiteTask
from client_app.site.approval import approved_task
from client_app.site.settings import Site
from continual.runtime.storage import save_state, write_atomically

MODELS_FOLDER, RUN_FILE = "models", "run.json"


class SiteRun(BaseModel):
    """This record says how a site took part in a run, which is all that its models need.

    Attributes:
        name: the site's name.
        task: the run's settings as the site approved them, with the path of its own data.
    """

    name: str
    task: SiteTask


def keep_model(site: Site, request: ModelRequest) -> Path:
    """Store a model in the site's folder for its run, and return its file."""
    folder = site.folder / request.run
    record = SiteRun(name=site.name, task=approved_task(request.task, site))
    path = folder / MODELS_FOLDER / f"{request.number:06d}.safetensors"
    write_atomically(folder / RUN_FILE, record.model_dump_json(indent=2).encode())
    save_state(path, request.model)
    return path
