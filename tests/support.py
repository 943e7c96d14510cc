"""Small real runs, and ways to tamper with what their clients reply."""

import json
import re
import textwrap
from collections.abc import Callable
from pathlib import Path

from flwr.app import Message

import faircfl
from client_app import messages
from server_app.flower_internals import LocalGrid

SMALL = ["scenario.tasks=2", "scenario.rounds_per_task=2", "device=cpu", "workers=1"]
FEW_STEPS = ["method.local_steps=2", "method.server_steps=2", "model=mlp", "model.width=16"]
TINY = SMALL + FEW_STEPS


def merged(*groups):
    """Overrides, of which the last for each key counts."""
    return list({line.partition("=")[0]: line for group in groups for line in group}.values())


def run(folder, *overrides, base=TINY, **objects):
    return faircfl.run(merged(base, overrides, [f"output={folder}"]), quiet=True, **objects)


def records(folder):
    return [json.loads(line) for line in Path(folder, "rounds.jsonl").read_text().splitlines()]


def status(folder):
    path = Path(folder, "status.json")
    return json.loads(path.read_bytes()) if path.exists() else {"state": None, "round": 0}


def outcome(folder):
    """The log and the final weights, byte for byte."""
    from continual.storage import load_state

    weights = load_state(Path(folder, "model.safetensors")).arrays
    return Path(folder, "evaluations.csv").read_bytes(), {
        k: a.tobytes() for k, a in weights.items()
    }


def tamper(monkeypatch, message_type: str, change: Callable):
    """`change(request, header, content)` edits a reply in place, or returns one in its stead."""
    deliver = LocalGrid._deliver

    def tampered(grid, message: Message):
        reply = deliver(grid, message)
        if message.metadata.message_type != message_type:
            return reply
        header = json.loads(messages.header_of(reply.content))
        request = messages.Request.model_validate_json(messages.header_of(message.content))
        replacement = change(request, header, reply.content)
        reply.content["header"]["json"] = json.dumps(header)
        return reply if replacement is None else replacement(message)

    monkeypatch.setattr(LocalGrid, "_deliver", tampered)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text), encoding="utf-8")


def blocks(page, language=r"\w+"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def write_examples(page, folder):
    """Those blocks of a page whose first line names a file."""
    write(folder, {text.split()[1]: text for text in blocks(page) if text.startswith("# ")})


def stop_at(round_):
    """A callback that interrupts a run once this round is on disk."""

    def stop(record):
        if record.round == round_:
            raise KeyboardInterrupt

    return stop
