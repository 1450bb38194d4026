"""LaTeX rendering, with escaping of user-supplied text."""

import unicodedata
from collections.abc import Sequence

from hyperbole.reports.rendering.table import Cell, DisplayTable
from hyperbole.reports.rendering.text import collapse_to_line

_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "†": r"\dag{}",
    "→": r"$\to$",
    "–": "--",
}
_SUPPORTED_SPECIAL_LETTERS = "ßæÆøØłŁœŒ"
_TEMPLATE_BY_RANK = {1: r"\textbf{%s}", 2: r"\textit{%s}"}


def _escape_character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if character.isascii() or character in _SUPPORTED_SPECIAL_LETTERS:
        return character
    base_character = unicodedata.normalize("NFD", character)[0]
    if ord(character) <= 0xFF and base_character.isascii():
        return character
    # pdfLaTeX fails on a character that its fonts lack, so write the code point.
    return f"{{[}}U+{ord(character):04X}{{]}}"


def _escape_latex(text: str) -> str:
    return "".join(map(_escape_character, collapse_to_line(text)))


def _render_cell(cell: Cell) -> str:
    text = _TEMPLATE_BY_RANK.get(cell.rank, "%s") % _escape_latex(cell.text)
    if cell.significance_mark:
        text += rf"\textsuperscript{{{_escape_latex(cell.significance_mark)}}}"
    if cell.annotation:
        text += rf" {{\scriptsize {_escape_latex(cell.annotation)}}}"
    return text


def render_latex(tables: Sequence[DisplayTable], legend: str) -> str:
    """Return one `table*` environment for each of `tables`, with `legend` in its caption."""
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for table in tables:
        alignments = "".join("r" if index in table.numeric_columns else "l" for index in range(len(table.header)))
        notes = _escape_latex(" ".join(table.notes))
        lines += [
            "",
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{_escape_latex(table.title)}. {_escape_latex(legend)}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignments}}}",
            r"\toprule",
            " & ".join(map(_escape_latex, table.header)) + r" \\",
            r"\midrule",
            *(" & ".join(map(_render_cell, row)) + r" \\" for row in table.rows),
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {notes}}}",
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"
