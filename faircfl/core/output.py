"""This module keeps a character that standard output cannot encode from ending a run."""

import io
import sys


def escape_unencodable_output() -> None:
    """Print an escape for any character, such as ρ, that standard output's encoding lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors != "backslashreplace":
        sys.stdout.reconfigure(errors="backslashreplace")
