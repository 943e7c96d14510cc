"""A policy holds the rules by which a node limits what it discloses."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from client_app.protocol import MAX_COUNT
from continual.data.types import Streams
from continual.privacy.small_cells import GuardedStreams
from faircfl.core.errors import UserError

MIN_COUNT = "min-count"

# What a SuperNode was started with in its `--node-config`, or what Flower's simulation gives one.
NodeConfig = Mapping[str, object]


@dataclass(frozen=True)
class Policy:
    """A node's policy decides which of its rows are used, and what `outbox` lets out.

    Attributes:
        min_count: nothing that is sent describes fewer samples than this.
        is_real_site: whether the replies leave the machine.
    """

    min_count: int
    is_real_site: bool

    def usable(self, streams: Streams) -> Streams:
        """Return the data without its small cells.

        They must go before any training, since no rule could take them out of an update later.
        """
        if self.min_count == 1:
            return streams
        guarded = GuardedStreams(streams, self.min_count)
        if not guarded.clients and any(map(streams.tasks, streams.clients)):
            raise UserError(
                f"no class has {self.min_count} training samples in one task (min_count)"
            )
        return guarded


# This applies where a node fails before it knows its policy, and to replies that hold no data.
STRICTEST = Policy(min_count=MAX_COUNT, is_real_site=True)


def site_policy(node_config: NodeConfig, servers_min_count: int) -> Policy:
    """Return a real site's own policy, which the server can tighten but never loosen."""
    # A typing slip must not pass for no limit, so a key that is nearly right is refused.
    for key in node_config:
        if key != MIN_COUNT and get_close_matches(key, [MIN_COUNT], cutoff=0.85):
            raise UserError(f"the --node-config has {key}; write {MIN_COUNT}")
    text = str(node_config.get(MIN_COUNT, 1))
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise UserError(
            f"{MIN_COUNT} in the --node-config must be a whole number from 1, not {text}"
        )
    return Policy(max(int(text), servers_min_count), is_real_site=True)
