"""Printing of tables to standard output."""

__lazy_modules__ = ["rich", "rich.console", "rich.table", "rich.text"]

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hyperbole.reports.rendering.markdown import render_markdown
from hyperbole.reports.rendering.table import Cell, DisplayTable
from hyperbole.reports.rendering.text import collapse_to_line

_STYLE_BY_RANK = {1: "bold", 2: "italic"}
_COLUMN_PADDING = 2


def print_tables(tables: Sequence[DisplayTable], footer: Sequence[str] = ()) -> None:
    """Print `tables` and `footer` to standard output: styled in a terminal, and as Markdown otherwise."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        sys.stdout.write(render_markdown(tables, footer))
        return
    for table in tables:
        console.print(collapse_to_line(table.title), style="bold")
        if table.rows:
            for column_indices in _split_columns_by_width(table, console.width):
                console.print(_build_rich_table(table, column_indices))
        for note in table.notes:
            console.print(f"• {collapse_to_line(note)}")
        console.print()
    for line in footer:
        console.print(collapse_to_line(line), style="dim")


def _split_columns_by_width(table: DisplayTable, max_width: int) -> list[list[int]]:
    """Partition the column indices into blocks that fit in `max_width`. Each block repeats the label column, 0.

    A table with any other text column stays one block.
    """
    column_count = len(table.header)
    if table.numeric_columns != range(1, column_count):
        return [list(range(column_count))]
    widths = [_measure_column_width(table, index) for index in range(column_count)]
    blocks = [[0]]
    for column_index in table.numeric_columns:
        block_width = sum(widths[index] for index in blocks[-1])
        if len(blocks[-1]) > 1 and block_width + widths[column_index] > max_width:
            blocks.append([0])
        blocks[-1].append(column_index)
    return blocks


def _measure_column_width(table: DisplayTable, column_index: int) -> int:
    cells = [row[column_index] for row in table.rows]
    cell_width = max(len(cell.text + cell.significance_mark) for cell in cells)
    return max(len(table.header[column_index]), cell_width) + _COLUMN_PADDING


def _build_rich_table(table: DisplayTable, column_indices: Sequence[int]) -> "Table":
    rich_table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index in column_indices:
        is_numeric = index in table.numeric_columns
        rich_table.add_column(Text(table.header[index]), justify="right" if is_numeric else "left", overflow="fold")
    for row in table.rows:
        rich_table.add_row(*(_render_cell(row[index]) for index in column_indices))
    return rich_table


def _render_cell(cell: Cell) -> "Text":
    style = _STYLE_BY_RANK.get(cell.rank, "")
    annotation = f"\n{cell.annotation}" if cell.annotation else ""
    return Text.assemble((collapse_to_line(cell.text), style), cell.significance_mark, (annotation, "dim"))
