"""Predict with the model.onnx beside this file: python predict.py FILE > OUT.csv

FILE is a plain CSV (UTF-8, commas, decimal points), a folder of images, or a .npy file of the
model's input `x`. This needs NumPy and ONNX Runtime, and Pillow for images.

These functions are the exact description of what the model takes. inputs.json has their settings.
"""

import csv
import hashlib
import json
import os
import re
import sys
import unicodedata
import zlib
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
EMPTY = {"", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "?", "-", "–", "—", ".", "\\n"}
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
NUMBER = re.compile(
    r"([+-]?(?=\.?\d)(?:\d*|[1-9]\d{0,2}(?:[,\s'’]\d{3})+)(?:\.\d*)?(?:e[+-]?\d+)?)(\s?%)?"
)
WORD = re.compile(r"[^\W\u3040-\u30ff\u3400-\u9fff]+|\S")
IMAGES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
ROWS_AT_ONCE = 512


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").split())


def name_of(cell: str) -> str:
    """One spelling for a category or a client: 3.0 is 3, and "Cat." is "cat"."""
    name = re.sub(r"^(-?[0-9]+)[.,]0{1,2}$", r"\1", tidy(cell))
    return tidy(unicodedata.normalize("NFKC", name)).casefold().rstrip(".") or name


def number(cell: str, column: dict[str, Any]) -> float:
    """NaN for an empty cell. $1,234.5, (3) and 12% are numbers. The model does its own scaling."""
    text = cell.strip().casefold()
    if text in EMPTY or text in TRUTH:
        return TRUTH.get(text, np.nan)
    text = re.sub(r"\s?[$€£¥₹]\s?", "", text, count=1).replace("−", "-")
    if not (found := NUMBER.fullmatch(re.sub(r"^\((.*)\)$", r"-\1", text))):
        raise ValueError(f"{cell!r} in {column['name']} is not a number with a decimal point")
    value = float(re.sub(r"[,\s'’]", "", found[1])) / (100 if found[2] else 1)
    if column["binary"] and value not in (0, 1):
        raise ValueError(f"{cell!r} in {column['name']} is not 0 or 1")
    return value


def category(cell: str, column: dict[str, Any]) -> np.ndarray:
    """Ones in a quarter of the features, picked by a hash. A new category is the commonest."""
    width = column["width"]
    code = np.zeros(width, np.uint8)
    if name := name_of(cell):
        ranks = np.frombuffer(hashlib.shake_128(name.encode()).digest(4 * width), "<u4")
        code[np.argsort(ranks, kind="stable")[: width // 4]] = 1
    is_new = "seen" in column and np.packbits(code).tobytes().hex() not in column["seen"]
    return np.array(column["commonest"] if is_new else code, np.float32)


def word_ids(text: str, vocabulary: int, length: int) -> list[int]:
    """The first words and marks, hashed to ids from 1, and then zeros."""
    marks = str.maketrans("“”„–—", '"""--', "'‘’")
    plain = unicodedata.normalize("NFKC", text).casefold().translate(marks) or text
    ids = [1 + zlib.crc32(word.encode()) % (vocabulary - 1) for word in WORD.findall(plain)]
    return (ids + [0] * length)[:length]


def pixels(file: Path, channels: int, side: int, bits: int) -> np.ndarray:
    """Upright, with transparent parts white, and stretched to a square."""
    from PIL import Image, ImageOps

    with Image.open(file) as opened:
        opened.draft(None, (4 * side, 4 * side))
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> (bits - 8)).clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB")
        image = image.resize((side, side), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def table_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = filter(None, csv.reader(file, strict=True))
    names = [tidy(name).casefold() for name in header]
    if len(set(names)) < len(names):
        raise ValueError("two columns have the same name")
    for place, cells in enumerate(rows, 1):
        if len(cells) != len(names):
            raise ValueError(f"row {place} has {len(cells)} cells, and the header {len(names)}")
    return [dict(zip(names, cells, strict=True)) for cells in rows]


def table_inputs(rows: list[dict[str, str]], inputs: dict[str, Any]) -> dict[str, np.ndarray]:
    [width] = inputs["x"]["shape"]
    if text := inputs.get("text"):
        texts = (row[tidy(text["column"]).casefold()].strip() for row in rows)
        x = np.array([word_ids(each, text["vocabulary"], width) for each in texts], np.int64)
    else:
        x = np.zeros((len(rows), width), np.float32)
    for column in inputs["columns"]:
        at, cells = column["at"], [row[column["name"]] for row in rows]
        if "width" in column:
            codes = {cell: category(cell, column) for cell in set(cells)}
            x[:, at : at + column["width"]] = [codes[cell] for cell in cells]
        else:
            x[:, at] = [number(cell, column) for cell in cells]
    if not (client := inputs.get("client")):
        return {"x": x}
    # 0 is the shared model.
    numbers = {name_of(name): each for name, each in client["numbers"].items()} | client["numbers"]
    names = (tidy(row.get(tidy(client["column"]).casefold(), "")) for row in rows)
    found = [numbers.get(name) or numbers.get(name_of(name), 0) for name in names]
    return {"x": x, "client": np.array(found, np.int64)}


def read(path: Path, inputs: dict[str, Any]) -> tuple[list[str], dict[str, np.ndarray]]:
    """A name for each sample, and the model's inputs."""
    if path.suffix == ".npy":
        feed = {"x": np.load(path, allow_pickle=False)}
        if "client" in inputs:
            feed["client"] = np.zeros(len(feed["x"]), np.int64)
    elif "encoder" in inputs or not (inputs.get("columns") or "text" in inputs or "bits" in inputs):
        sys.exit("This model takes its input x as a .npy file. MODEL_CARD.md describes it.")
    elif inputs["x"]["kind"] == "image":
        channels, side, _ = inputs["x"]["shape"]
        found = (file.relative_to(path) for file in sorted(path.rglob("*")))
        names = [each.as_posix() for each in found if each.suffix.lower() in IMAGES]
        names = [name for name in names if not re.search(r"(^|/)(\.|~\$|__MACOSX/)", name)]
        x = np.stack([pixels(path / name, channels, side, inputs["bits"]) for name in names])
        return names, {"x": x}
    else:
        feed = table_inputs(table_rows(path), inputs)
    return [str(row) for row in range(1, len(feed["x"]) + 1)], feed


def as_text(name: str) -> str:
    """So that a spreadsheet does not run it."""
    return f"'{name}" if re.match(r"[=@]|[+-](?![0-9.]*$)", name) else name


def main(path: Path) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its makers
    import onnxruntime

    inputs = json.loads((HERE / "inputs.json").read_bytes())
    labels, prefix = inputs["labels"], "p_" if inputs["output"] == "probabilities" else "score_"
    try:
        names, feed = read(path, inputs)
    except KeyError as error:
        sys.exit(f"{path} has no column {error}. It must be UTF-8, with commas and a header.")
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"Cannot read {path}: {error}")
    session = onnxruntime.InferenceSession(HERE / "model.onnx")
    with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as output:
        writer = csv.writer(output, lineterminator="\n")
        writer.writerow(["sample", "prediction", *(prefix + label for label in labels)])
        for start in range(0, len(names), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            found = session.run(None, {key: values[rows] for key, values in feed.items()})
            for name, label, chances in zip(names[rows], *found, strict=True):
                writer.writerow([as_text(name), as_text(labels[label]), *chances])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
