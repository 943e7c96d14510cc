"""This module makes text in which a client's name leads to that client's view on the page."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self
from urllib.parse import urlencode

from faircfl.report.study import Study
from faircfl.report.study.left_behind import Behind, distinct_clients
from faircfl.report.study.variants import Variant


class ClientLink(NamedTuple):
    """A link shows the name of a `client`, and opens its view in the run of the name `run`."""

    client: str
    run: str

    def __str__(self) -> str:
        return self.client

    @property
    def address(self) -> str:
        """This is the end of the page's address, as report.js reads it."""
        return "#" + urlencode(self._asdict(), errors="replace")


class Linked(str):
    """This is plain text to the terminal and to LaTeX. The page shows its `parts` instead."""

    parts: list[str | ClientLink]

    def __new__(cls, *parts: str | ClientLink) -> Self:
        text = super().__new__(cls, "".join(map(str, parts)))
        text.parts = [piece for part in parts for piece in parts_of(part)]
        return text


def client_link(study: Study, variant: Variant, client: str) -> ClientLink:
    """Return the link to a client of `Study.client_table`, in the first run that has it."""
    runs = study.runs_of(variant)
    run = next((run for run in runs if client in run.audit.clients.index), runs[0])
    return ClientLink(client, run.name)


def parts_of(text: str | ClientLink) -> list[str | ClientLink]:
    """Return the plain pieces and the links that any text is made of."""
    return text.parts if isinstance(text, Linked) else [text]


def joined(texts: Iterable[str | ClientLink], separator: str = " ") -> Linked:
    """Join texts as `str.join` does, but keep their links, and skip the empty ones."""
    parts = [part for text in texts if str(text) for part in (separator, text)]
    return Linked(*parts[1:])


def first_few(texts: Sequence[str | ClientLink], most: int, separator: str = ", ") -> Linked:
    """List the first `most` texts, and count the rest."""
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return Linked(joined(texts[:most], separator), rest)


def names_left_behind(cases: Sequence[Behind], most: int) -> Linked:
    """Name the first few clients of these cases. A client that a seed dealt comes with its seed."""
    clients = distinct_clients(cases)
    names = [Linked(ClientLink(case.client, case.run.name)) for case in clients]
    for place, case in enumerate(clients[:most]):
        if case.run.seed is not None and case.run.clients_are_dealt:
            names[place] = Linked(names[place], f" of seed {case.run.seed}")
    return first_few(names, most)
