"""Small real runs, and ways to read what they leave. `network` has runs that can be spoiled."""

import json
import re
import textwrap
from pathlib import Path

import faircfl
from faircfl.config.compose import compose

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
    from continual.runtime.storage import load_state

    weights = load_state(Path(folder, "model.safetensors")).arrays
    return Path(folder, "evaluations.csv").read_bytes(), {
        k: a.tobytes() for k, a in weights.items()
    }


def config_of(*arguments, **named):
    """The configuration that `compose` plans."""
    return compose(*arguments, **named).config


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
