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


def harm_warning(site: str, harm: str, weight: float) -> str:
    """Return the sentences that name a flagged site, with its `harm` and its `weight`."""
    done = f"counts {weight:.0%} in" if weight else "is left out of"
    return (
        f"{site} harms the other sites: {harm}. Its data {done} the shared model. "
        "Correct its files, or withdraw it."
    )
