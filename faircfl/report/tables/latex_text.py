"""This module turns any text into LaTeX that prints it, with no package and in any engine."""

import unicodedata

from fairness.wording import printable

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_LETTERS = "ss ae AE oe OE o O l L i"
_ESCAPES = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{
        char: f"$\\{name}$"
        for char, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split(), strict=True)
    },
    **{char: f"\\{name}{{}}" for char, name in zip("ßæÆœŒøØłŁı", _LETTERS.split(), strict=True)},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "`": "{`}",
    # After a row's \\, a bare [ or * would be read as its argument.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "−": "$-$",
    "–": "--",
    "—": "---",
    "…": r"\dots{}",
    "‘": "`",
    "’": "'",
    "“": "``",
    "”": "''",
    "▲": r"$\bigtriangleup$",
    "▼": r"$\bigtriangledown$",
}
# These are the combining marks that LaTeX's default font can set, with their commands.
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)


def latex_text(text: str) -> str:
    """Return LaTeX that prints `text`, and runs none of it.

    pdfLaTeX stops at a character that its fonts lack, so there such a one prints as `[U+4E2D]`.
    """
    pieces = []
    chars = unicodedata.normalize("NFC", printable(text))
    for char, following in zip(chars, f"{chars} "[1:], strict=True):
        if (latex := _latex_of(char)) is None:
            latex = rf"{{\ifdefined\Umathchar {char}\else{_code_point(char)}\fi}}"
        pieces.append("-{}" if char == following == "-" else latex)  # two would become one dash
    return "".join(pieces)


def as_printed(text: str) -> str:
    """Return the text as pdfLaTeX shows it, so that it can be measured."""
    return "".join(_code_point(char) if _latex_of(char) is None else char for char in text)


def _code_point(char: str) -> str:
    return f"[U+{ord(char):04X}]"


def _latex_of(char: str) -> str | None:
    """Return the LaTeX of one character, or None if pdfLaTeX's default font lacks it."""
    if char in _ESCAPES:
        return _ESCAPES[char]
    if char.isascii():
        return char
    parts = unicodedata.normalize("NFD", char)
    letter, mark = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and mark in _ACCENTS:
        return f"\\{_ACCENTS[mark]}{{{letter}}}"
    return None
