"""An ordinary Flower app on the in-process grid, whose clients' results are set by the test."""

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from server_app.flower_internals import LocalGrid

NODES = range(2, 10)
LABELS = np.repeat(["cat", "dog"], 10)


def first_arrays():
    return ArrayRecord([np.zeros(2, np.float32)])


def answers(right):
    """The labels, and predictions that get this many of each class right."""
    return LABELS, np.where(np.tile(np.arange(10), 2) < right, LABELS, "bird")


def grid_of(add_counts, trained=None):
    """Node n gets n of 10 test samples right, and 11 - n of the validation samples."""
    app = ClientApp()

    @app.train()
    def train(message, context):
        node = context.node_id
        if trained is not None:
            trained.setdefault(message.content["config"]["server-round"], []).append(node)
        [weights] = message.content["arrays"].to_numpy_ndarrays()
        metrics = MetricRecord({"num-examples": 10 * node, "train_loss": node / 10})
        content = {"arrays": ArrayRecord([weights + 1]), "metrics": metrics}
        return Message(RecordDict(content), reply_to=message)

    @app.evaluate()
    def evaluate(message, context):
        node = context.node_id
        content = RecordDict({"metrics": MetricRecord({"num-examples": 20, "own": 0.5})})
        add_counts(content, f"site-{node}", 1, answers(node), answers(11 - node))
        return Message(content, reply_to=message)

    return LocalGrid(dict.fromkeys(NODES, app))


def by_hand(content, name, task, test, validation):
    """The record as the released manual describes it."""
    right = int((test[0] == test[1]).sum()) // 2
    counts = {"classes": ["cat", "dog"], "correct": [right, right], "total": [10, 10]}
    content["about"] = ConfigRecord({"name": name, "task": task, **counts})
