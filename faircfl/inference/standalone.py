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
HIDDEN = re.compile(r"(^|/)(\.|~\$|__MACOSX/)")
ROWS_AT_ONCE = 512


def tidy(text: str) -> str:
    """Return text in one Unicode form, with single spaces and none at its ends."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").split())


def column_key(name: str) -> str:
    """Return the spelling by which a column is found, whatever its case and spaces."""
    return tidy(name).casefold()


def name_of(cell: str) -> str:
    """Return one spelling for a category or a client: 3.0 is 3, and "Cat." is "cat"."""
    name = re.sub(r"^(-?[0-9]+)[.,]0{1,2}$", r"\1", tidy(cell))
    return tidy(unicodedata.normalize("NFKC", name)).casefold().rstrip(".") or name


def number(cell: str, column: dict[str, Any]) -> float:
    """Return a cell's number, or NaN if it is empty. The model does its own scaling.

    $1,234.5, (3) and 12% are numbers, and so are yes, no, true and false.
    """
    text = cell.strip().casefold()
    if text in EMPTY:
        return np.nan
    if text in TRUTH:
        return TRUTH[text]
    text = re.sub(r"\s?[$€£¥₹]\s?", "", text, count=1).replace("−", "-")
    text = re.sub(r"^\((.*)\)$", r"-\1", text)  # accountants write -3 as (3)
    match = NUMBER.fullmatch(text)
    if not match:
        raise ValueError(f"{cell!r} in {column['name']} is not a number with a decimal point")
    digits, percent_sign = match.groups()
    value = float(re.sub(r"[,\s'’]", "", digits))
    if percent_sign:
        value /= 100
    if column["binary"] and value not in (0, 1):
        raise ValueError(f"{cell!r} in {column['name']} is not 0 or 1")
    return value


def category(cell: str, column: dict[str, Any]) -> np.ndarray:
    """Return a category's code: ones in a quarter of its features, picked by a hash of its name.

    An empty cell's code is all zeros. A code that training never saw becomes the commonest.
    """
    width = column["width"]
    code = np.zeros(width, np.uint8)
    if name := name_of(cell):
        ranks = np.frombuffer(hashlib.shake_128(name.encode()).digest(4 * width), "<u4")
        code[np.argsort(ranks, kind="stable")[: width // 4]] = 1
    is_new = "seen" in column and np.packbits(code).tobytes().hex() not in column["seen"]
    return np.array(column["commonest"] if is_new else code, np.float32)


def word_ids(text: str, vocabulary: int, length: int) -> list[int]:
    """Return a text's first words and marks, hashed to ids from 1 and padded with zeros."""
    marks = str.maketrans("“”„–—", '"""--', "'‘’")
    plain = unicodedata.normalize("NFKC", text).casefold().translate(marks) or text
    ids = [1 + zlib.crc32(word.encode()) % (vocabulary - 1) for word in WORD.findall(plain)]
    return (ids + [0] * length)[:length]


def pixels(file: Path, channels: int, side: int, bits: int) -> np.ndarray:
    """Return an image's pixels: upright, with transparent parts white, and stretched square."""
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
    """Return each row of a CSV file as its cells, by the `column_key` of their columns."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = filter(None, csv.reader(file, strict=True))
    names = [column_key(name) for name in header]
    if len(set(names)) < len(names):
        raise ValueError("two columns have the same name")
    for place, cells in enumerate(rows, 1):
        if len(cells) != len(names):
            raise ValueError(f"row {place} has {len(cells)} cells, and the header {len(names)}")
    return [dict(zip(names, cells, strict=True)) for cells in rows]


def table_features(rows: list[dict[str, str]], inputs: dict[str, Any]) -> np.ndarray:
    """Return the model's input `x` for the rows of a table."""
    [width] = inputs["x"]["shape"]
    if text := inputs.get("text"):
        texts = (row[column_key(text["column"])].strip() for row in rows)
        x = np.array([word_ids(each, text["vocabulary"], width) for each in texts], np.int64)
    else:
        x = np.zeros((len(rows), width), np.float32)
    for column in inputs["columns"]:
        start, cells = column["at"], [row[column["name"]] for row in rows]
        if "width" in column:
            codes = {cell: category(cell, column) for cell in set(cells)}
            x[:, start : start + column["width"]] = [codes[cell] for cell in cells]
        else:
            x[:, start] = [number(cell, column) for cell in cells]
    return x


def client_numbers(rows: list[dict[str, str]], client: dict[str, Any]) -> np.ndarray:
    """Return the number of each row's personal model, or 0 for the shared one."""
    numbers = {name_of(name): each for name, each in client["numbers"].items()} | client["numbers"]
    names = (tidy(row.get(column_key(client["column"]), "")) for row in rows)
    return np.array(
        [numbers.get(name) or numbers.get(name_of(name), 0) for name in names], np.int64
    )


def image_names(folder: Path) -> list[str]:
    """Return the images at any depth of a folder, as paths from it, without hidden ones."""
    files = [file for file in sorted(folder.rglob("*")) if file.suffix.lower() in IMAGES]
    names = [file.relative_to(folder).as_posix() for file in files]
    return [name for name in names if not HIDDEN.search(name)]


def read(path: Path, inputs: dict[str, Any]) -> tuple[list[str], dict[str, np.ndarray]]:
    """Return a name for each sample, and the model's inputs by their names."""
    takes_files = bool(inputs.get("columns")) or "text" in inputs or "bits" in inputs
    if path.suffix == ".npy":
        feed = {"x": np.load(path, allow_pickle=False)}
        if "client" in inputs:
            feed["client"] = np.zeros(len(feed["x"]), np.int64)
    elif "encoder" in inputs or not takes_files:
        sys.exit("This model takes its input x as a .npy file. MODEL_CARD.md describes it.")
    elif inputs["x"]["kind"] == "image":
        channels, side, _ = inputs["x"]["shape"]
        names = image_names(path)
        x = np.stack([pixels(path / name, channels, side, inputs["bits"]) for name in names])
        return names, {"x": x}
    else:
        rows = table_rows(path)
        feed = {"x": table_features(rows, inputs)}
        if "client" in inputs:
            feed["client"] = client_numbers(rows, inputs["client"])
    return [str(row) for row in range(1, len(feed["x"]) + 1)], feed


def escaped(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if re.match(r"[=@]|[+-](?![0-9.]*$)", cell) else cell


def main(path: Path) -> None:
    """Print each sample's name, prediction and probabilities or scores, as CSV."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its makers
    import onnxruntime

    inputs = json.loads((HERE / "inputs.json").read_bytes())
    labels = inputs["labels"]
    prefix = "p_" if inputs["output"] == "probabilities" else "score_"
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
            answers, outputs = session.run(None, {key: each[rows] for key, each in feed.items()})
            for name, answer, values in zip(names[rows], answers, outputs, strict=True):
                writer.writerow([escaped(name), escaped(labels[answer]), *values])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
