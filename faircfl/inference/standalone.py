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
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
EMPTY = {"", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "?", "-", "–", "—", ".", "\\n"}
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
NUMBER = re.compile(
    r"([+-]?(?=\.?\d)(?:\d*|[1-9]\d{0,2}(?:[,\s'’]\d{3})+)(?:\.\d*)?(?:e[+-]?\d+)?)(\s?%)?"
)
YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b")
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
NAMED_MONTH = re.compile(
    rf"(?:(?P<day>\d\d?)(?:st|nd|rd|th)?[-. ]+)?(?P<month>(?:{'|'.join(MONTHS)})[a-z]*)\.?"
    r"(?: (?P<day_after>\d\d?)(?:st|nd|rd|th)?,?(?= \d{4}))?[-, ]+(?P<year>\d{4}|\d\d)\b",
    re.IGNORECASE,
)
PADDED = re.compile(r"0\d+")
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


def days(cell: str, day_first: bool | None) -> float:
    """Return a date as days from 1970, or NaN if it is empty. A time's zone is dropped."""
    text = tidy(cell)
    if text.casefold() in EMPTY:
        return np.nan
    if match := NAMED_MONTH.match(text):  # this becomes 2024-01-31 too
        month = 1 + MONTHS.index(match["month"][:3].lower())
        day, year = int(match["day"] or match["day_after"] or 1), full_year(int(match["year"]))
        text = f"{year}-{month:02}-{day:02}{text[match.end() :]}"
    elif match := YEAR_LAST.match(text):
        first, second, year = map(int, match.groups())
        if day_first is None and first != second:
            raise ValueError(f"{cell!r} could be either of two dates. Write it as 2024-01-31")
        day, month = (first, second) if day_first else (second, first)
        text = f"{full_year(year)}-{month:02}-{day:02}{text[match.end() :]}"
    text = re.sub(r"(^| )(\d:)", r"\g<1>0\2", text)  # 9:05 is 09:05
    text = re.sub(r"^(?=\d\d:)", "1970-01-01 ", re.sub(r"^(\d{4}-\d\d)$", r"\1-01", text))
    try:
        time = datetime.fromisoformat(text).replace(tzinfo=None, microsecond=0)
    except ValueError:
        raise ValueError(f"{cell!r} is not a date of the form 2024-01-31 13:45") from None
    return (time - datetime(1970, 1, 1)) / timedelta(days=1)


def full_year(year: int) -> int:
    """Return a year with its century: 68 is 2068, and 69 is 1969."""
    return year if year > 99 else year + (2000 if year < 69 else 1900)


def is_day_first(cells: list[str], trained: str | None) -> bool | None:
    """Return whether 1/2/2024 has the day first: as any date shows, or else as in training."""
    for match in filter(None, (YEAR_LAST.match(tidy(cell)) for cell in cells)):
        if max(int(match[1]), int(match[2])) > 12:
            return int(match[1]) > 12
    return None if trained is None else trained == "day_first"


def category_places(cells: list[str], column: dict[str, Any]) -> list[float]:
    """Return each category's place in the schema. An empty one is NaN, and an unknown infinite.

    If no cell has a leading zero, a spreadsheet may have dropped them all, and 1200 is 01200.
    """
    places: dict[str, float] = {name_of(name): at for at, name in enumerate(column["categories"])}
    names = [name_of(cell) for cell in cells]
    if not any(map(PADDED.fullmatch, names)):
        padded = [(name.lstrip("0") or "0", name) for name in filter(PADDED.fullmatch, places)]
        meanings = Counter(short for short, _ in padded)
        places = {short: places[name] for short, name in padded if meanings[short] == 1} | places
    return [places.get(name, np.inf) if name else np.nan for name in names]


def category(cell: str, column: dict[str, Any]) -> np.ndarray:
    """Return a category's code, for a model that has no schema.

    It has ones in a quarter of its features, picked by a hash of its name. An empty cell's code is
    all zeros. A code that training never saw becomes the commonest.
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
        x = np.full((len(rows), width), np.nan, np.float32)
    dates = [c["name"] for c in inputs["columns"] if c.get("kind") == "date"]
    trained_order = inputs.get("schema", {}).get("dates")
    day_first = is_day_first([row[name] for name in dates for row in rows], trained_order)
    for column in inputs["columns"]:
        start, cells = column["at"], [row[column["name"]] for row in rows]
        if "width" in column:
            codes = {cell: category(cell, column) for cell in set(cells)}
            x[:, start : start + column["width"]] = [codes[cell] for cell in cells]
        elif "categories" in column:
            x[:, start] = category_places(cells, column)
        elif column["name"] in dates:
            x[:, start] = [days(cell, day_first) for cell in cells]
        else:
            x[:, start] = [number(cell, column) for cell in cells]
    return x


def row_note(sample: np.ndarray, columns: list[dict[str, Any]]) -> tuple[bool, str]:
    """Return whether a table's row has a cell that the model can use, and which it cannot."""
    faults = []
    for column in columns:
        if np.isinf(sample[column["at"]]):
            faults.append(f"{column['name']} is unknown to the model")
        elif np.isnan(sample[column["at"]]) and not column["may_be_empty"]:
            faults.append(f"{column['name']} is empty, which it never was in training")
    is_usable = any(np.isfinite(sample[column["at"]]) for column in columns)
    lead = [] if is_usable else ["no answer, as no cell is of use to the model"]
    return is_usable, "; ".join([*lead, *faults])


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
        has_notes = "schema" in inputs and "encoder" not in inputs
        header = ["sample", "prediction", *(prefix + label for label in labels)]
        writer.writerow([*header, "note"] if has_notes else header)
        for start in range(0, len(names), ROWS_AT_ONCE):
            batch = {key: each[start : start + ROWS_AT_ONCE] for key, each in feed.items()}
            for at, (answer, values) in enumerate(zip(*session.run(None, batch), strict=True)):
                cells = [escaped(labels[answer]), *values]
                if has_notes:
                    is_usable, note = row_note(batch["x"][at], inputs["columns"])
                    cells = [*(cells if is_usable else [""] * len(cells)), escaped(note)]
                writer.writerow([escaped(names[start + at]), *cells])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
