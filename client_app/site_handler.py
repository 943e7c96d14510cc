"""This module handles a request at a real site, which starts a new process for each."""

from client_app.causes import SiteError
from client_app.hosted import site_client
from client_app.node import Node
from client_app.policy import STRICTEST, NodeConfig, Policy
from client_app.protocol.replies import Acknowledgement, Response
from client_app.protocol.requests import (
    HelloRequest,
    ModelRequest,
    NoticeRequest,
    ReceiptRequest,
    Request,
)
from client_app.site.approval import approved_task, overruled_settings
from client_app.site.folder import site_folder_of
from client_app.site.leaving import MARK_FILE, has_left, keep_receipt
from client_app.site.models import keep_model
from client_app.site.recording import Recorder
from client_app.site.settings import Site
from continual.runtime.storage import Writer


def handle_at_site(
    request: Request, node_config: NodeConfig, recorder: Recorder
) -> tuple[Response, Policy]:
    """Return the response to a request, and the policy by which it may leave.

    Raises:
        SiteError: if the site's settings are unusable, or its policy forbids the request.
    """
    if isinstance(request, NoticeRequest):  # it may be about the settings or the data
        recorder.note("notice", request.text)
        return Acknowledgement(), STRICTEST
    folder = site_folder_of(node_config)
    if isinstance(request, ReceiptRequest):
        keep_receipt(folder, request.run, request.receipt)
        recorder.note("notice", "The site is withdrawn. `faircfl site leave` shows the receipt.")
        return Acknowledgement(), STRICTEST
    if has_left(folder, request.run):
        raise SiteError(
            "left", f"The site has left this run, or all runs (see {folder / MARK_FILE})"
        )
    site = Site.of(node_config)
    if isinstance(request, ModelRequest):
        keep_model(site, request)
        return Acknowledgement(), STRICTEST
    task = approved_task(request.task, site)
    if isinstance(request, HelloRequest):
        for line in overruled_settings(request.task, site):
            recorder.note("refused", line)
    node = Node(task, site_client(task, site, request.run), Writer())
    response = node.handle(request)
    node.writer.wait()  # a reply promises that the client's state is on disk
    return response, node.policy
