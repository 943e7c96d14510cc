"""`faircfl schema` drafts the statement of the labels and columns that a federation shares."""

import argparse
import sys
from pathlib import Path

from continual.data.files import entries, existing_path
from continual.data.readers.table import Table
from continual.data.schema.file import read_schema, schema_text
from continual.data.sites.label_schema import draft_label_schema
from continual.data.sites.tables import is_table, rows_of_entry
from continual.data.tables.describing import SHARED_MIN_ROWS
from continual.data.tables.formats import unpacked_name
from continual.data.tables.options import DEFAULT_LABEL
from continual.data.tables.rows import Owners
from continual.data.tables.shared_schema import draft_schema
from faircfl.config import plugins
from faircfl.config.compose import compose
from faircfl.core.errors import UserError
from faircfl.outputs.places import is_same_file, output_path
from faircfl.outputs.replacing import write_file
from fairness.wording import printable

DISCLOSURE = (
    "The schema shows the labels, and the groups, categories and rounded quantiles that at least "
    f"{SHARED_MIN_ROWS} rows have. Read it before you share it."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "words",
        nargs="+",
        metavar="FILE",
        help="tables, or folders of any data, and options of data=table such as data.label=NAME; "
        "data.schema=OLD appends to that schema",
    )
    parser.add_argument(
        "--output", type=Path, metavar="SCHEMA.yaml", help="where to write (default: print it)"
    )


def main(args: argparse.Namespace) -> int:
    """Draft a schema from the files, and write it."""
    overrides = [word for word in args.words if word.startswith("data.") and "=" in word]
    paths = [Path(word) for word in args.words if word not in overrides]
    options: Table = plugins.load(compose(["data=table", *overrides]).config, "data")
    output = output_path(args.output) if args.output else None
    if output:
        _check_output(output, options.schema)
    text = drafted_text(paths, options)
    if output:
        write_file(output, text.encode())
        print(printable(f"Wrote {output}. Use it with data.schema={output}"), file=sys.stderr)
    else:
        sys.stdout.write("".join(printable(line) + "\n" for line in text.splitlines()))
    print(DISCLOSURE, file=sys.stderr)
    return 0


def drafted_text(paths: list[Path], options: Table) -> str:
    """Return the file of a schema for these files, and for all that these folders hold."""
    paths = [existing_path(path, "a table or a folder", "FILE") for path in paths]
    earlier = read_schema(options.schema) if options.schema else None
    options = options.with_schema()
    files = [file for path in paths for file in tables_at(path)]
    if not holds_tables(files, options):
        return schema_text(draft_label_schema(paths, options, earlier))
    owners = Owners(options.client, options.task, options.period)
    tables = [rows_of_entry(file, options, owners, takes_lines=False)[0] for file in files]
    return schema_text(draft_schema(tables, options, owners, earlier))


def holds_tables(files: list[Path], options: Table) -> bool:
    """Return whether any file is a table. A `.txt` file is one only if `data.label` is given."""
    tables = [file for file in files if file.suffix.lower() != ".npz"]
    if options.label != DEFAULT_LABEL or options.text:
        return bool(tables)
    return any(unpacked_name(file).suffix.lower() != ".txt" for file in tables)


def tables_at(path: Path) -> list[Path]:
    """Return the path itself if it is a file, and otherwise the tables at any depth in it."""
    if not path.is_dir():
        return [path]
    inside = (entry for entry in entries(path) if entry.is_dir() or is_table(entry))
    return [file for entry in inside for file in tables_at(entry)]


def _check_output(output: Path, earlier: str | None) -> None:
    """Refuse to replace any file but the schema that is being appended to."""
    if output.exists() and not (earlier and is_same_file(output, Path(earlier))):
        raise UserError(
            f"{output} exists. Name another file, or append to it with data.schema={output}"
        )
