"""The axes, legends and markers that all plots share."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Literal, TypedDict

from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType

from hyperbole.reports.comparison import Row, Table
from hyperbole.reports.rendering.text import collapse_to_line
from hyperbole.reports.statistics import Sample

_WIDTH_INCHES = 6.4
_MIN_HEIGHT_INCHES = 3.4
_CHARACTER_WIDTH_INCHES = 0.066
_MAX_LABEL_WIDTH = 34
_COLOR_COUNT = 10
_MARKERS = "os^Dv"


class LineStyle(TypedDict):
    color: ColorType
    marker: str
    markersize: int


def wrap_label(label: str) -> str:
    """Wrap `label` to at most two lines, and truncate the remainder."""
    return textwrap.fill(collapse_to_line(label), _MAX_LABEL_WIDTH, max_lines=2, placeholder="…")


def create_axes(
    title: str, rows: Iterable[Row], label_side: Literal["left", "right"] = "right", line_height: float = 0.19
) -> Axes:
    """Create a figure with one axes, and a margin on `label_side` for the names of `rows`.

    The margin is estimated from character counts, because a layout engine costs more than the drawing.
    `line_height` is in inches.
    """
    lines = [line for row in rows for line in wrap_label(row.display_name).splitlines()]
    label_width = max(map(len, lines), default=0) * _CHARACTER_WIDTH_INCHES
    left_margin = label_width + 0.3 if label_side == "left" else 0.8
    right_margin = 0.25 if label_side == "left" else label_width + 0.65
    height = max(_MIN_HEIGHT_INCHES, len(lines) * line_height + 0.9)
    relative_width = 1 - (left_margin + right_margin) / _WIDTH_INCHES
    rectangle = (left_margin / _WIDTH_INCHES, 0.55 / height, relative_width, 1 - 0.9 / height)
    figure = Figure(figsize=(_WIDTH_INCHES, height))
    axes = figure.add_axes(rectangle)
    axes.text(0.1 / _WIDTH_INCHES, 1 - 0.2 / height, title, transform=figure.transFigure, weight="bold")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return axes


def get_line_style(table: Table, row: Row) -> LineStyle:
    """Return the colour and the marker of `row`, which are the same in all plots of `table`."""
    marker_index, color_index = divmod(table.rows.index(row), _COLOR_COUNT)
    marker = _MARKERS[marker_index % len(_MARKERS)]
    return LineStyle(color=colormaps["tab10"](color_index), marker=marker, markersize=4)


def add_legend(axes: Axes, handles: Sequence[Artist], rows: Iterable[Row]) -> None:
    labels = [wrap_label(row.display_name) for row in rows]
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1))


def mark_single_seeds(axes: Axes, points: Iterable[tuple[float, float]], samples: Iterable[Sample]) -> None:
    """Draw a hollow marker on each point without an interval, to distinguish it from a deterministic value."""
    single_seed_points = [point for point, sample in zip(points, samples, strict=True) if sample.margin is None]
    if single_seed_points:
        x_values, y_values = zip(*single_seed_points, strict=True)
        axes.plot(x_values, y_values, "wo", markersize=3, markeredgewidth=0, zorder=3)
        axes.figure.text(0.99, 0.02, "hollow: one seed", ha="right", color="0.4")
