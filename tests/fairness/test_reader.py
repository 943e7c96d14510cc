import csv
import io

import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from fairness import LOG_HEADER, LogError, Row, audit, format_rows, parse_log, read_log

PLAIN = LOG_HEADER + "1,zoë,1,1,007,3,10\n1,b,1,0,NA,4,10\n2,zoë,2,0,1.0,5,1200\n"
ROWS = [
    (1, "zoë", 1, True, "007", 3, 10),
    (1, "b", 1, False, "NA", 4, 10),
    (2, "zoë", 2, False, "1.0", 5, 1200),
]
LINES = PLAIN.splitlines()


def rows_of(data, encoding=None):
    data = data.encode() if isinstance(data, str) else data
    return list(parse_log(data, "log.csv", encoding).itertuples(index=False, name=None))


FORMS = {
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a bom": PLAIN.encode("utf-16-be"),
    "carriage returns": PLAIN.replace("\n", "\r"),
    "header case": PLAIN.replace(LOG_HEADER, LOG_HEADER.title().replace(",", " , ")),
    "padded cells": PLAIN.replace(",", " , "),
    "quoted cells": "".join('"' + line.replace(",", '","') + '"\n' for line in LINES),
    "column order": "\n".join(",".join(line.split(",")[::-1]) for line in LINES),
    "row order": "\n".join([LINES[0], LINES[3], LINES[1], LINES[2]]),
    "extra columns": "\n".join(f"{at or ''},{line},note" for at, line in enumerate(LINES)),
    "trailing commas": LOG_HEADER + ",\n".join(LINES[1:]),
    "blank rows": PLAIN.replace("\n", "\n\n,,,,,,\n  \n"),
    "title": 'Results; "draft, round 2\n\n' + PLAIN,
    "repeated header": "\n".join([*LINES[:2], LINES[0], *LINES[2:]]),
    "true and false": PLAIN.replace("1,1,007", "1,TRUE,007").replace(",0,", ",false,"),
    "decimal points": PLAIN.replace(",3,10", ",3.0,1.000000000000000000e+01"),
    "decimal commas": PLAIN.replace(",", ";").replace(";3;", ";3,00;"),
    "spaced thousands": PLAIN.replace("1200", "1\u00a0200"),
    "separate accents": PLAIN.replace("ë", "e\u0308", 1),
    "no samples": PLAIN + "2,b,1,0,NA,0,0\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_that_people_save(form):
    assert rows_of(FORMS[form]) == ROWS


def test_a_no_break_space_does_not_split_a_client():
    rows = rows_of(PLAIN.replace("zoë", "z\u00a0b", 1).replace("zoë", "z b"))
    assert {row[1] for row in rows} == {"z b", "b"}


def test_a_class_that_goes_missing_is_warned_of():
    assert "1 of 3 evaluations lack a class" in audit(parse_log(PLAIN.encode())).warnings()[-1]
    whole = audit(parse_log((PLAIN + "2,zoë,2,0,007,1,10").encode()))
    assert not any("lack a class" in warning for warning in whole.warnings())


def test_other_encodings_must_be_named():
    with pytest.raises(LogError, match=r"line 2: .*--encoding"):
        rows_of(PLAIN.encode("cp1252"))
    assert rows_of(PLAIN.encode("cp1252"), "cp1252") == ROWS
    with pytest.raises(LogError, match="not a known text encoding"):
        rows_of(PLAIN, "klingon")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n", "line 1: missing column round, client"),
        ("PK\x03\x04\x00", "not CSV text"),
        ("title\n" + PLAIN.replace("total", "n"), "line 2: missing column total"),
        (PLAIN.replace("total", "total,Total"), "line 1: two columns are named total"),
        (PLAIN + "\n1,b,1,0,NA,9,10\n", "line 6: duplicate of line 3"),
        (PLAIN + '3,"two\nlines",1,0,x,1,1\n3,b,1,0,x,11,10\n', r"line 7: correct \(11\) is above"),
        (PLAIN + "3,b,1,0,x,0.85,1\n", "line 5: correct is '0.85', but must be a whole number"),
        (PLAIN + "3,b,1,0,x,1,1.000\n", "line 5: total is '1.000', which could"),
        (PLAIN + "3,b,1,0,x,1,1,200\n", "line 5: 8 cells, but the header has 7"),
        (PLAIN + "3,b,1,0,x,1", "line 5: 6 cells"),
        (PLAIN + "3,b,1,0,x,,5\n", "line 5: correct is empty"),
        (PLAIN + "3,,1,0,x,1,5\n", "line 5: client is empty"),
        (PLAIN + "3,b,1,0,x,-1,5\n", "line 5: correct is -1"),
        (PLAIN + "3,b,1,0,x,1,1e30\n", "line 5: total is '1e30', beyond"),
        (PLAIN + "3,b,0,0,x,1,5\n", "line 5: task is 0"),
        (PLAIN + "3,b,1,2,x,1,5\n", "line 5: selected is 2"),
        (PLAIN + "3,zoë,1,0,x,1,5\n", "line 5: task goes back from 2 to 1"),
        (PLAIN + "1,b,2,0,x,1,5\n", "line 5: task is 2 .* but 1 on line 3"),
        (PLAIN + '3,"b,1,0,x,1,5\n4,b,1,0,x,1,5\n', "line 5: broken quotes"),
    ],
)
def test_refusals_name_the_line_and_cause(text, message):
    with pytest.raises(LogError, match=f"^log.csv.*{message}"):
        rows_of(text)


def test_size_limit(tmp_path):
    with (tmp_path / "log.csv").open("wb") as file:
        file.write(PLAIN.encode())
        file.truncate(512 * 2**20 + 1)  # a sparse file, which takes no room
    with pytest.raises(LogError, match="larger than the limit"):
        read_log(tmp_path / "log.csv")


def test_a_long_log_is_read_and_checked_as_one():
    """The reader parses 50,000 records at a time."""
    later = [Row(number, "b", 1, False, "NA", 4, 10) for number in range(3, 60_000)]
    text = PLAIN + format_rows(later)
    assert rows_of(text) == ROWS + later
    with pytest.raises(LogError, match="line 60002: duplicate of line 2:"):
        rows_of(text + LINES[1])


AWKWARD = ["007", "NA", "1.0", " a", "a ", "", "'", "'=1", "''a", "=1+1", "-1", "@x", "a\r\nb", "é"]


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text("a'\"=, ;\t\r\n\u00a0\ufeff-", max_size=4), max_size=12))
def test_names_come_back_exactly_and_are_never_formulae(names):
    rows = [Row(1, name, 1, True, name, 1, 2) for name in dict.fromkeys(names + AWKWARD)]
    text = format_rows(rows)
    assert rows_of(LOG_HEADER + text) == rows
    cells = [cell for record in csv.reader(io.StringIO(text, newline="")) for cell in record]
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@", "\t", "\r"))]


def test_a_table_made_in_python_is_checked_too():
    table = pd.read_csv(io.StringIO(PLAIN))
    with pytest.raises(LogError, match="row 1: class is empty"):
        audit(table)
    with pytest.raises(LogError, match="no column named total"):
        audit(table.drop(columns="total"))
