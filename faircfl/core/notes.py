"""A note tells the user how their data was read, or why a result deserves doubt."""

from dataclasses import dataclass
from typing import Literal

NoteKind = Literal["remark", "warning", "unreached periods", "no probabilities"]


@dataclass(frozen=True)
class Note:
    """A note is a few sentences for the user, with a kind that code may depend on.

    Attributes:
        text: the sentences. No code depends on their wording.
        kind: `remark` for plain information. Every other kind is a warning, which reports repeat.
    """

    text: str
    kind: NoteKind = "remark"

    @property
    def is_warning(self) -> bool:
        """Return whether the note casts doubt on the results."""
        return self.kind != "remark"

    def __str__(self) -> str:
        return f"Warning: {self.text}" if self.is_warning else self.text


def warning(text: str) -> Note:
    """Return a note that casts doubt on the results."""
    return Note(text, "warning")
