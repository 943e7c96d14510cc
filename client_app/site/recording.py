"""This module enters a real site's requests and replies in its log."""

import hashlib
import logging
from collections.abc import Iterator
from typing import Any

from flwr.app import RecordDict

from client_app import wire
from client_app.causes import REFUSALS
from client_app.policy import NodeConfig
from client_app.protocol.fields import MAX_NAMES
from client_app.protocol.replies import (
    Counts,
    EvaluationReply,
    Failure,
    Hello,
    Margins,
    NoisyScores,
    Presence,
    Refusal,
    Reply,
    Response,
    Training,
)
from client_app.protocol.requests import Request
from client_app.site import policy_file
from client_app.site.folder import site_folder_of
from client_app.site.log import Entry, Event, append_entries
from continual.data.names import listed, printable

logger = logging.getLogger(__name__)


class Recorder:
    """A recorder writes the log's entries for one message.

    Attributes:
        request: the message's request, once it has been read.
    """

    def __init__(self, node_config: NodeConfig, message_type: str) -> None:
        self.request: Request | None = None
        self._node_config, self._asked = node_config, message_type.rpartition(".")[2]

    def note(self, event: Event, text: str) -> None:
        """Enter something that stays at the site, and show it in the node's output too."""
        logger.warning("faircfl: %s: %s", event, printable(text))
        self._append(event, text)

    def record(self, response: Response, sent: Response, content: RecordDict) -> None:
        """Enter a reply that is about to leave, after the detail of any failure in it.

        Args:
            response: the reply as its handler returned it.
            sent: the same as it has passed the outbox's rules.
            content: the message that holds `sent`.
        """
        for failure in _failures(response):
            self.note("refused" if failure.cause in REFUSALS else "failed", failure.text)
        for line in response.fallbacks if isinstance(response, Reply) else ():
            self.note("failed", line)
        if periods := [*_passed_over(sent)]:
            self.note(
                "refused",
                f"The site passes over {listed(periods, MAX_NAMES)}, since this run would take "
                f"those rows past lifetime_epsilon, in {policy_file.FILE}",
            )
        [key] = content.config_records
        fields = wire.header_of(content, key)
        pieces = [fields.encode()]
        pieces += [array.data for each in content.array_records.values() for array in each.values()]
        checksum = hashlib.sha256()
        for piece in pieces:
            checksum.update(piece)
        size, summary = sum(map(len, pieces)), "; ".join(_contents(sent)) or "an empty answer"
        self._append("sent", summary, bytes=size, sha256=checksum.hexdigest(), fields=fields)

    def _append(self, event: Event, text: str, **more: Any) -> None:
        if self.request:
            more |= {"run": self.request.run, "round": self.request.round}
        entry = Entry(event=event, request=self._asked, text=text, **more)
        append_entries(site_folder_of(self._node_config), entry)


def _failures(response: Response | None) -> Iterator[Failure]:
    if isinstance(response, Refusal):
        yield response.failure
    if isinstance(response, Reply):
        yield from (*response.lost_states.values(), *response.errors.values())
    if isinstance(response, EvaluationReply):
        yield from _failures(response.next_roll_call)


def _passed_over(sent: Response | None) -> Iterator[str]:
    for answer in sent.answers.values() if isinstance(sent, Reply) else ():
        if isinstance(answer, Presence):
            yield from answer.passed_over
    if isinstance(sent, EvaluationReply):
        yield from _passed_over(sent.next_roll_call)


def _contents(sent: Response) -> Iterator[str]:
    """Yield a phrase for each part of a reply."""
    if isinstance(sent, Hello):
        has_moments = any(sent.moments.values())
        yield "its name and the form of its samples" + (", with their means" if has_moments else "")
    if isinstance(sent, Reply):
        yield from map(_answer_phrase, sent.answers.values())
    if isinstance(sent, EvaluationReply) and sent.next_roll_call:
        yield from map(_answer_phrase, sent.next_roll_call.answers.values())
    for failure in _failures(sent):
        yield f"the code '{failure.cause}'"


def _answer_phrase(answer: object) -> str:
    match answer:
        case Presence():
            how = ", by noisy counts" if answer.epsilon else ""
            return (
                f"that it is in period {answer.period or answer.task}, with {answer.samples} "
                f"training samples of the labels {listed(answer.labels)}{how}"
            )
        case Training():
            arrays = [f"{name} ({each.size:,})" for name, each in answer.update.arrays.items()]
            return f"an update with the numbers {listed(arrays)}" if arrays else "no update"
        case Counts():
            by_group = " and group" if answer.groups else ""
            return f"counts of correct answers, by class{by_group}"
        case NoisyScores():
            periods = dict.fromkeys(each.period or f"task {each.task}" for each in answer.periods)
            return f"noisy scores of {listed(periods)}" if periods else "no scores"
        case Margins():
            return "counts of validation samples by the model's confidence"
    return type(answer).__name__
