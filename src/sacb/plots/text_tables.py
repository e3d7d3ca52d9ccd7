"""A table of labels as LaTeX or Markdown."""

import re
from collections.abc import Sequence

from sacb.errors import InputError
from sacb.plots.labels import translated

Row = Sequence[str]

_GREEK = {
    "αβγδεζηθικλμ": "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu",
    "νξπρστυφχψω": "nu xi pi rho sigma tau upsilon varphi chi psi omega",
    "ΓΔΘΛΞΠΣΦΨΩ": "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega",
}
_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "#$%&_{}"},
        # Braces stop dashes and quotes from joining, and a row's first [ or * from continuing the last \\.
        **{character: "{" + character + "}" for character in "[]*"},
        "-": "-{}",
        "'": r"\textquotesingle{}",
        "`": r"\textasciigrave{}",
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": r"\ensuremath{-}",
        "±": r"\ensuremath{\pm}",
        # pdfLaTeX stops at a Greek letter in text.
        **{
            letter: rf"\ensuremath{{\{name}}}"
            for letters, names in _GREEK.items()
            for letter, name in zip(letters, names.split(), strict=True)
        },
    }
)
_MARKDOWN_SPECIALS = re.compile(r"[\\`*_\[\]<>|$&~^@]")


def text_table(format: str, header: Row, groups: Sequence[Sequence[Row]], text_columns: int) -> str:
    """Groups of rows under a header. The first `text_columns` are aligned left, and the rest right."""
    if format == "latex":
        return _latex(header, groups, text_columns)
    if format == "markdown":
        return _markdown(header, groups, text_columns)
    raise InputError(f"format must be 'latex' or 'markdown', not {format!r}")


def _latex(header: Row, groups: Sequence[Sequence[Row]], text_columns: int) -> str:
    lines = [r"\begin{tabular}{" + "l" * text_columns + "r" * (len(header) - text_columns) + "}", r"\hline"]
    for rows in ([header], *groups):
        lines += [" & ".join(map(_latex_cell, row)) + r" \\" for row in rows]
        lines.append(r"\hline")
    return "\n".join([*lines, r"\end{tabular}", ""])


def _markdown(header: Row, groups: Sequence[Sequence[Row]], text_columns: int) -> str:
    rule = ["---"] * text_columns + ["---:"] * (len(header) - text_columns)
    body = [map(_markdown_cell, row) for rows in groups for row in rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (map(_markdown_cell, header), rule, *body))


def _latex_cell(label: str) -> str:
    return translated(_one_line(label), lambda text: text.translate(_LATEX), lambda formula: f"${formula}$")


def _markdown_cell(label: str) -> str:
    return translated(
        _one_line(label),
        lambda text: _MARKDOWN_SPECIALS.sub(r"\\\g<0>", text),
        lambda formula: "$" + formula.replace("|", r"\|") + "$",
    )


def _one_line(label: str) -> str:
    return "".join(character if character.isprintable() else " " for character in label)
