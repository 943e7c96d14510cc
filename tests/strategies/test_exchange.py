"""Waiting for replies up to a deadline."""

import threading
from types import SimpleNamespace

from flwr.app import Message

from client_app import wire
from client_app.protocol.replies import Acknowledgement
from client_app.protocol.requests import NoticeRequest
from server_app.flower_internals import LocalGrid
from strategies import exchange


def test_a_reply_that_comes_during_a_look_across_the_deadline_is_kept(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(exchange, "time", clock)
    monkeypatch.setattr(exchange, "SLOWEST_POLL", 0)

    def acknowledge(message, _):
        return Message(wire.Packer(join_arrays=False).pack(Acknowledgement()), reply_to=message)

    class OneSlowReplyALook(LocalGrid):
        def pull_messages(self, message_ids):
            clock.now += 100
            return super().pull_messages(sorted(message_ids)[:1])

    grid = OneSlowReplyALook({2: acknowledge, 3: acknowledge})
    notice = NoticeRequest.model_construct(round=1, text="")
    line = exchange.Exchange(grid, threading.Event(), real_sites=False)
    deliveries = line.ask({2: notice, 3: notice}, timeout=10)
    assert [delivery.response for delivery in deliveries] == [Acknowledgement()] * 2
