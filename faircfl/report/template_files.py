"""This module reads the templates of a run's report and of a site's."""

from pathlib import Path

_TEMPLATES = Path(__file__).parent / "templates"


def read_template(name: str) -> str:
    """Read a template: the one code block of a Markdown file, as Flower drops HTML, CSS and JS."""
    text = (_TEMPLATES / f"{name}.md").read_text(encoding="utf-8")
    return text[text.index("\n") + 1 : text.rindex("```")]
