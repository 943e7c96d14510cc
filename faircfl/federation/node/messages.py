"""This module takes each message through the gate and a worker, and screens the reply.

It takes the place of one step of Flower's loop. When that step returns, the whole reply is in the
node's state, from where Flower sends it.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from flwr.app import Error, Message
from flwr.common.constant import ErrorCode, Status, SubStatus
from flwr.supercore.constant import TaskType
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree
from flwr.supercore.run import Run, RunNotRunningException
from flwr.supernode.nodestate.in_memory_nodestate import InMemoryNodeState
from flwr.supernode.start_client_internal import _insert_message, _pull_and_store_message

from client_app.site.log import Entry, append_entries
from continual.data.names import printable
from faircfl.core.places import ROOT
from faircfl.federation.node.bundle import BadBundle, Bundle, read_bundle
from faircfl.federation.node.gate import BUNDLES_FOLDER, Gate, Installed, Refused
from faircfl.federation.node.worker import Worker

logger = logging.getLogger("flwr")

FAILED = "The site's app failed. The site's own log has the cause."
OTHER_KIND = "The run is marked as another kind of app, and a site answers only a ServerApp."
MAX_DETAIL = 10_000  # characters of an entry in the site's log
REMEMBERED_RUNS = 4


class MessageHandler:
    """A handler answers a node's messages, one at a time. It starts a worker when it is made.

    Args:
        site_name: how its error replies introduce the site.
        site_folder: holds the site's policy and log.
        runtime_arguments: those with which `flwr-clientapp` reaches this node.
    """

    def __init__(self, site_name: str, site_folder: Path, runtime_arguments: Sequence[str]) -> None:
        self._site_name, self._site_folder = site_name, site_folder
        self._runtime_arguments = runtime_arguments
        self._gate = Gate(site_folder, ROOT)
        self._unpacked = site_folder.absolute() / BUNDLES_FOLDER / "running"
        self._worker = Worker(self._gate.installed(), self._unpacked)
        self._last_entries: dict[int, str] = {}  # by run

    def stop(self) -> None:
        """End the worker."""
        self._worker.stop()

    def pull(self, *, state: InMemoryNodeState, **flower: Any) -> int | None:
        """Fetch a message and store its reply. Return its run's id, or None if there is no reply.

        It takes the arguments of Flower's `_pull_and_store_message`.
        """
        try:
            if (received := flower["receive"]()) is None:
                return None
            request: Message = received[0]
            run_id = request.metadata.run_id
            try:
                run, fab, bundle = _fetch_run(run_id, flower["get_run"], flower["get_fab"])
                code = self._gate.admit(bundle)
            except Refused as refusal:
                # So that the SuperLink frees the request's arrays.
                flower["confirm_message_received"](run_id, request.metadata.message_id)
                self._record("refused", request, str(refusal))
                self._store_error(state, request, ErrorCode.INVALID_FAB, refusal.public)
                return run_id
        except RunNotRunningException:
            return None

        checked: dict[str, Any] = {
            "receive": lambda: received,
            "get_run": lambda *_: run,
            "get_fab": lambda *_: fab,
        }
        stored = _pull_and_store_message(state=state, **flower | checked)
        if tasks := state.get_tasks(statuses=[Status.PENDING]):
            self._answer(state, request, tasks[0].task_id, code)
        # Flower would keep every task for ever, and search them all at each look.
        with state.lock_task_store:
            state.task_store.clear()
        state.delete_sessions_in_run(run_id)
        return stored

    def _answer(
        self, state: InMemoryNodeState, request: Message, task: int, code: Installed | Bundle
    ) -> None:
        """Run the app, and leave either its whole reply or the fixed error in the state."""
        try:
            ending = self._run_app(state, task, code)
        except OSError as error:
            ending = f"could not start: {error}"
        state.finish_task(task, SubStatus.FAILED, "")  # if it has not finished by itself
        replies = state.get_messages_legacy(is_reply=True)
        state.delete_messages()
        state.object_store.delete(request.metadata.message_id)
        if len(replies) == 1 and _is_whole_answer(state, replies[0]):
            state.store_message(replies[0])
            self._last_entries.pop(request.metadata.run_id, None)
            return

        for reply in replies:
            state.object_store.delete(reply.metadata.message_id)
        reasons = [reply.error.reason for reply in replies if reply.has_error()]
        cause = f"It raised {reasons[0]}" if reasons else f"It left no reply, and {ending}."
        self._record("failed", request, f"The app's process failed. {cause}")
        self._store_error(state, request, ErrorCode.CLIENT_APP_RAISED_EXCEPTION, FAILED)

    def _run_app(self, state: InMemoryNodeState, task: int, code: Installed | Bundle) -> str:
        """Run a task in a worker that has this code, and return how its process ended."""
        if not self._worker.can_run(code):
            self._worker.stop()
            self._worker = Worker(code, self._unpacked)
        self._worker.wait_until_ready()  # a claim lapses unless its process starts soon
        token = str(state.claim_task(task))
        arguments = [*self._runtime_arguments, f"--token={token}"]
        return self._worker.run(arguments, lambda: state.get_task_by_token(token) is not None)

    def _store_error(
        self, state: InMemoryNodeState, request: Message, code: int, text: str
    ) -> None:
        state.record_message_processing_start(request.metadata.message_id)
        state.record_message_processing_end(request.metadata.message_id)
        state.store_message(request)  # or Flower forgets those times, and complains of it
        reply = Message(Error(code, f"{self._site_name}: {text}"), reply_to=request)
        _insert_message(reply, state, state.object_store)

    def _record(self, event: Literal["refused", "failed"], request: Message, text: str) -> None:
        """Tell the site, but not twice in a row for one run, since a server keeps asking."""
        run_id, text = request.metadata.run_id, printable(text[:MAX_DETAIL])
        if self._last_entries.get(run_id) == text:
            return
        logger.warning("faircfl: %s, in run %s: %s", event, run_id, text)
        kind = printable(request.metadata.message_type[:60])
        try:
            append_entries(
                self._site_folder, Entry(event=event, run=str(run_id), request=kind, text=text)
            )
        except OSError as error:
            logger.error("faircfl: the site's log cannot be written: %s", error)
        else:
            self._last_entries[run_id] = text


@lru_cache(maxsize=REMEMBERED_RUNS)
def _fetch_run(
    run_id: int, get_run: Callable[[int], Run], get_fab: Callable[[str, int], Fab]
) -> tuple[Run, Fab, Bundle]:
    """Return a run and its bundle, with the hash of the received bytes in place of the server's."""
    run = get_run(run_id)
    if run.primary_task_type != TaskType.SERVER_APP:
        raise Refused(OTHER_KIND, f"It is marked as {run.primary_task_type[:60]!r}.")
    fab = get_fab(run.fab_hash, run_id)
    try:
        bundle = read_bundle(fab.content)
    except BadBundle as problem:
        raise Refused(f"The run's bundle cannot be approved: {problem}.") from None
    run = replace(run, run_id=run_id, fab_hash=bundle.sha256)
    return run, replace(fab, hash_str=bundle.sha256), bundle


def _is_whole_answer(state: InMemoryNodeState, reply: Message) -> bool:
    """Return whether a reply is no error, and its process lived to hand over all its parts."""
    if reply.has_error():
        return False
    store = state.object_store
    parts = iterate_object_tree(store.get_object_tree(reply.metadata.message_id))
    return all(store.get(part.object_id) for part in parts)
