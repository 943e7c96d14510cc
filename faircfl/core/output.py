"""Standard output that no character can make fail."""

import io
import sys


def escape_what_output_lacks() -> None:
    """Redirected output may lack ρ or a letter of a name, which must not end a run."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors != "backslashreplace":
        sys.stdout.reconfigure(errors="backslashreplace")
