"""A policy holds the rules by which a node limits what it discloses."""

from collections.abc import Mapping
from dataclasses import dataclass

from client_app.protocol.fields import MAX_COUNT
from continual.data.schema.statement import Schema
from continual.data.types import Streams
from continual.privacy.small_cells import GuardedStreams
from faircfl.core.errors import UserError

# What a SuperNode was started with in its `--node-config`, or what Flower's simulation gives one.
NodeConfig = Mapping[str, object]


@dataclass(frozen=True)
class Policy:
    """A node's policy decides which of its rows are used, and what `outbox` lets out.

    Attributes:
        min_count: nothing that is sent describes fewer samples than this.
        is_real_site: whether the replies leave the machine.
        schema: at a real site, the one that it has approved. No other label or group is named.
        is_private: whether all that depends on the rows must have passed through noise.
    """

    min_count: int
    is_real_site: bool
    schema: Schema | None = None
    is_private: bool = False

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


# These apply to a reply that holds no data, as when a node fails before it knows its policy.
STRICTEST = Policy(min_count=MAX_COUNT, is_real_site=True)
STRICTEST_IN_SIMULATION = Policy(min_count=MAX_COUNT, is_real_site=False)
