"""Markdown rendering, with escaping of user-supplied text."""

__lazy_modules__ = ["tabulate"]

import re
from collections.abc import Sequence

from tabulate import tabulate

from hyperbole.reports.rendering.table import Cell, DisplayTable
from hyperbole.reports.rendering.text import collapse_to_line

# An underscore inside a word is literal, and needs no escape.
_MARKUP_PATTERN = re.compile(r"[\\`*|<>&~$]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])|^[#+-]")
_EMPHASIS_BY_RANK = {1: "**", 2: "_"}


def _escape_markdown(text: str) -> str:
    return _MARKUP_PATTERN.sub(r"\\\g<0>", collapse_to_line(text))


def _render_cell(cell: Cell) -> str:
    emphasis = _EMPHASIS_BY_RANK.get(cell.rank, "")
    text = f"{emphasis}{_escape_markdown(cell.text)}{emphasis}"
    fragments = [text, _escape_markdown(cell.significance_mark), cell.annotation]
    return " ".join(filter(None, fragments))


def render_markdown(tables: Sequence[DisplayTable], footer: Sequence[str] = ()) -> str:
    """Return a heading, a grid and a list of notes for each of `tables`, followed by the paragraphs of `footer`."""
    blocks = []
    for table in tables:
        blocks.append(f"## {_escape_markdown(table.title)}")
        if table.rows:
            header = list(map(_escape_markdown, table.header))
            rows = [list(map(_render_cell, row)) for row in table.rows]
            blocks.append(tabulate(rows, header, "github", disable_numparse=True))
        blocks.append("\n".join(f"- {_escape_markdown(note)}" for note in table.notes))
    blocks.extend(map(_escape_markdown, footer))
    return "\n\n".join(filter(None, blocks)) + "\n"
