"""This is FedAvg on the digits as Flower's tutorial would write it, with nothing of faircfl.

`python -m benchmarks.stock_job FILE` writes the mean accuracy of the last round to FILE.
"""

import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import Tensor, nn

CLIENTS, PICKS, ROUNDS, STEPS, BATCH, WIDTH, RATE = 5, 3, 50, 20, 32, 128, 0.05

client = ClientApp()


def network() -> nn.Module:
    layers = [nn.Linear(64, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(WIDTH, 10))


@cache
def samples(part: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return x and y of a client's share of the training rows, and of all the test rows."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    x, y = torch.from_numpy(pixels).float()[order] / 8 - 1, torch.from_numpy(labels)[order]
    train, test = slice(part, int(0.7 * len(y)), CLIENTS), slice(int(0.8 * len(y)), None)
    return x[train], y[train], x[test], y[test]


def received(message: Message, context: Context) -> tuple[nn.Module, tuple[Tensor, ...]]:
    """Return the model that a message carries, and this node's `samples`."""
    model = network()
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    return model, samples(int(context.node_config["partition-id"]))


@client.train()
def train(message: Message, context: Context) -> Message:
    model, (x, y, _, _) = received(message, context)
    optimiser = torch.optim.SGD(model.parameters(), RATE)
    for rows in torch.randint(len(y), (STEPS, BATCH)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimiser.step()
    metrics = MetricRecord({"num-examples": len(y)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    model, (_, _, x, y) = received(message, context)
    with torch.no_grad():
        accuracy = float((model(x).argmax(1) == y).float().mean())
    metrics = MetricRecord({"accuracy": accuracy, "num-examples": len(y)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def main(output: Path) -> None:
    """Run Flower's own FedAvg in its simulation, and write the last accuracy to `output`."""
    from flwr.simulation import run_simulation

    server = ServerApp()

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        strategy = FedAvg(PICKS / CLIENTS, min_train_nodes=PICKS, min_available_nodes=CLIENTS)
        result = strategy.start(grid, ArrayRecord(network().state_dict()), ROUNDS)
        output.write_text(str(result.evaluate_metrics_clientapp[ROUNDS]["accuracy"]))

    # One core for each client, so that it uses them all: Flower's default is two.
    resources: dict[str, Any] = {"num_cpus": 1, "num_gpus": 0.0}
    run_simulation(server, client, CLIENTS, backend_config={"client_resources": resources})


if __name__ == "__main__":
    from benchmarks import stock_job  # by its name, so that Ray's workers keep `samples`

    stock_job.main(Path(sys.argv[1]))
