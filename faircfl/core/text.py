"""This module holds a file's text as its bytes, and decodes them a block at a time.

As one string, a text can take four bytes for each character, and as a list of lines even more.
"""

import codecs
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain

MAX_LINE_LENGTH = 2**27
_BLOCK_LENGTH = 2**18


@dataclass(frozen=True)
class Text:
    """A text can be read any number of times, and has no byte-order marks at its start.

    Attributes:
        data: the encoded text.
        codec: its encoding.
        tidy: changes each block as it is read, and leaves its number of lines as it is.
    """

    data: bytes = field(repr=False)
    codec: str
    tidy: Callable[[str], str] = str

    def blocks(self) -> Iterator[str]:
        """Yield the text in blocks of whole lines. Only a line over the limit is cut."""
        with io.TextIOWrapper(io.BytesIO(self.data), self.codec, newline="") as stream:

            def read_block() -> str:
                return stream.read(_BLOCK_LENGTH) + stream.readline(MAX_LINE_LENGTH)

            for block in chain([read_block().lstrip("\ufeff")], iter(read_block, "")):
                yield self.tidy(block)

    def lines(self) -> Iterator[str]:
        """Return the lines with their ends."""
        return chain.from_iterable(map(split_lines, self.blocks()))

    def count(self, character: str) -> int:
        """Return how often a character occurs."""
        # Searching is many times faster than counting.
        return sum(block.count(character) for block in self.blocks() if character in block)

    def count_line_ends(self) -> int:
        """Return how many lines have an end."""
        return sum(map(count_line_ends, self.blocks()))

    def __contains__(self, part_of_line: str) -> bool:
        return any(part_of_line in block for block in self.blocks())


def split_lines(text: str) -> list[str]:
    """Return the lines with their ends. `str.splitlines` would also split at form feeds."""
    return io.StringIO(text, newline="").readlines()


def count_line_ends(text: str) -> int:
    """Return how many line feeds, carriage returns and pairs of the two a string has."""
    if "\r" not in text:
        return text.count("\n")
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def with_byte_order(codec: str, data: bytes) -> str:
    """Return the codec, made little-endian if it needs a byte-order mark that the data lacks.

    Raises:
        LookupError: if it is not a text encoding.
    """
    "a".encode(codec)  # refuses codecs such as hex
    name = codecs.lookup(codec).name
    marks = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
    return f"{name}-le" if name in ("utf-16", "utf-32") and not data.startswith(marks) else codec


def first_bad_byte(data: bytes, codec: str) -> int | None:
    """Return the position of the first byte that the codec cannot decode, if there is one."""
    decoder = codecs.getincrementaldecoder(codec)()
    for start in range(0, len(data), _BLOCK_LENGTH):
        end = min(start + _BLOCK_LENGTH, len(data))
        try:
            decoder.decode(data[start:end], final=end == len(data))
        except UnicodeDecodeError as error:
            # The error's bytes end with the block, but may start before or inside it.
            return end - len(error.object) + error.start
    return None
