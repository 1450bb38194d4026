"""The SVG plots of a comparison table."""

import io
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from hyperbole.reports.comparison import Column, Row, Table
from hyperbole.reports.rendering.plot_layout import (
    add_legend,
    create_axes,
    get_line_style,
    mark_single_seeds,
    wrap_label,
)
from hyperbole.reports.rendering.text import collapse_to_line
from hyperbole.store.records import Fit

# matplotlib's key type is a private Literal of all its parameter names.
_RC_PARAMS: dict[Any, object] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "hyperbole",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,
    "axes.titlelocation": "left",
    "legend.edgecolor": "0.8",
    "legend.fontsize": 8,
}
_LOG_SCALE_RATIO = 30
"""The time axis is logarithmic if the ratio of the longest time to the shortest exceeds this."""


@dataclass(frozen=True)
class Plot:
    name: str
    svg: bytes


def _plot_intervals(table: Table, column: Column) -> Iterator[Axes]:
    rows = table.rank_rows(column)[::-1]
    samples = [row.samples[column] for row in rows]
    means = np.array([sample.mean for sample in samples])
    margins = np.array([sample.margin or 0 for sample in samples])
    colors = [get_line_style(table, row)["color"] for row in rows]
    positions = range(len(rows))

    axes = create_axes("Means with 95% intervals", rows, label_side="left", line_height=0.22)
    axes.hlines(positions, means - margins, means + margins, colors=colors)
    axes.scatter(means, positions, c=colors, s=20)
    mark_single_seeds(axes, zip(means, positions, strict=True), samples)
    axes.set_yticks(positions, [wrap_label(row.display_name) for row in rows])
    axes.set(xlabel=table.format_heading(column), ylim=(-0.6, len(rows) - 0.4))
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    yield axes


def _get_first_seed_fits(rows: Sequence[Row]) -> dict[Row, Fit]:
    """Return the first finished seed's learning curve, for each of `rows` that trains."""
    fits = {}
    for row in rows:
        stored_fits = row.records[0].fits
        fit = stored_fits.get(f"{row.target} fit", stored_fits.get("fit"))
        if fit is not None and fit.loss:
            fits[row] = fit
    return fits


def _plot_learning_curves(table: Table, column: Column) -> Iterator[Axes]:
    """Plot the first seed's validation metric by epoch or, if no model was validated, its training loss."""
    fits = _get_first_seed_fits(table.rank_rows(column))
    if not fits:
        return
    validation_curves = {}
    for row, fit in fits.items():
        if any(value is not None for value in fit.validation):
            validation_curves[row] = fit.validation
    loss_curves = {row: fit.loss for row, fit in fits.items()}
    curves: Mapping[Row, Sequence[float | None]] = validation_curves or loss_curves

    axes = create_axes("Learning curves, first seed", curves)
    lines = []
    for row, curve in curves.items():
        epochs = [epoch for epoch, value in enumerate(curve, 1) if value is not None]
        values = [value for value in curve if value is not None]
        best_index = epochs.index(fits[row].best_epoch)
        lines += axes.plot(epochs, values, markevery=[best_index], linewidth=1.2, **get_line_style(table, row))
    y_label = f"validation {column.metric}" if validation_curves else "training loss"
    axes.set(xlabel="epoch (the marked one is used)", ylabel=y_label)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    add_legend(axes, lines, curves)
    yield axes


def _plot_accuracy_by_time(table: Table, column: Column) -> Iterator[Axes]:
    seconds_by_row = {row: row.mean_seconds for row in table.rank_rows(column) if row.mean_seconds is not None}
    if not seconds_by_row:
        return
    axes = create_axes("Accuracy against time", seconds_by_row)
    points = []
    for row, seconds in seconds_by_row.items():
        points += axes.plot(seconds, row.samples[column].mean, linestyle="", **get_line_style(table, row))
    if max(seconds_by_row.values()) > _LOG_SCALE_RATIO * min(seconds_by_row.values()) > 0:
        axes.set_xscale("log")
        axes.xaxis.set(major_formatter=FuncFormatter(lambda value, _: f"{value:g}"), minor_locator=NullLocator())
    axes.set(xlabel="seconds for one run", ylabel=table.format_heading(column))
    add_legend(axes, points, seconds_by_row)
    yield axes


def _plot_accuracy_by_activity(table: Table, column: Column) -> Iterator[Axes]:
    rows = table.rank_rows(column)
    groups_by_row = {row: row.group_by_activity(column) for row in rows}
    tick_labels = [f"≤ {group.max_history_length}" for group in groups_by_row[rows[0]]]
    if len(tick_labels) < 2:
        return
    axes = create_axes("Accuracy by activity", rows)
    lines = []
    for row, groups in groups_by_row.items():
        lines += axes.plot([group.sample.mean for group in groups], **get_line_style(table, row))
    axes.set_xticks(range(len(tick_labels)), tick_labels)
    axes.set(xlabel="rows in the history", ylabel=table.format_heading(column))
    add_legend(axes, lines, rows)
    yield axes


def _plot_sweeps(table: Table, column: Column) -> Iterator[Axes]:
    """Plot a line for each model that sweeps one setting, and a heatmap for each that sweeps two."""
    sweeps = defaultdict(list)
    for row in table.rows:
        if column in row.samples and _is_plottable_sweep(row):
            sweeps[row.run.model, row.run.track, *row.run.swept].append(row)
    heading = table.format_heading(column)
    for (model, _, *settings), rows in sweeps.items():
        if len(rows) < 2:
            continue
        title = collapse_to_line(f"{model}: {heading} by {' and '.join(settings)}")
        axes = create_axes(title, rows=[])
        if len(settings) == 1:
            _draw_sweep_line(axes, rows, column, settings[0])
            axes.set_ylabel(heading)
        else:
            _draw_sweep_heatmap(axes, rows, column, *settings)
        yield axes


def _is_plottable_sweep(row: Row) -> bool:
    values = list(row.run.swept.values())
    if len(values) == 1:
        return not isinstance(values[0], str | bool)  # A line would imply an order between categorical values.
    return len(values) == 2


def _format_swept_value(row: Row, setting: str) -> str:
    return collapse_to_line(str(row.run.swept[setting])).replace(", ", ",")


def _compute_ticks(rows: Sequence[Row], setting: str) -> tuple[list[str], list[int]]:
    """Return a tick label for each distinct value of `setting`, and the tick index of each of `rows`."""
    row_labels = [_format_swept_value(row, setting) for row in rows]
    tick_labels = list(dict.fromkeys(row_labels))
    return tick_labels, [tick_labels.index(label) for label in row_labels]


def _draw_sweep_line(axes: Axes, rows: Sequence[Row], column: Column, setting: str) -> None:
    if all(isinstance(row.run.swept[setting], int | float) for row in rows):
        rows = sorted(rows, key=lambda row: cast(float, row.run.swept[setting]))  # A study may list them unsorted.
    tick_labels, positions = _compute_ticks(rows, setting)
    samples = [row.samples[column] for row in rows]
    means = [sample.mean for sample in samples]
    margins = [sample.margin or 0 for sample in samples]
    axes.errorbar(positions, means, margins, marker="o", capsize=3)
    mark_single_seeds(axes, zip(positions, means, strict=True), samples)
    axes.set_xticks(range(len(tick_labels)), tick_labels)
    axes.set_xlabel(setting)


def _draw_sweep_heatmap(axes: Axes, rows: Sequence[Row], column: Column, x_setting: str, y_setting: str) -> None:
    x_labels, x_positions = _compute_ticks(rows, x_setting)
    y_labels, y_positions = _compute_ticks(rows, y_setting)
    means = np.full((len(y_labels), len(x_labels)), np.nan)
    for row, x, y in zip(rows, x_positions, y_positions, strict=True):
        sample = row.samples[column]
        means[y, x] = sample.mean
        axes.text(x, y, str(sample).replace(" ±", "\n±"), ha="center", va="center")
    x_edges = np.arange(len(x_labels) + 1) - 0.5
    y_edges = np.arange(len(y_labels) + 1) - 0.5
    min_mean = np.nanmin(means)
    # Only the lighter half of the colour map is used, so that black text stays legible.
    axes.pcolormesh(x_edges, y_edges, means, cmap="Blues", vmin=min_mean, vmax=2 * np.nanmax(means) - min_mean)
    axes.set_yticks(range(len(y_labels)), y_labels)
    axes.set_ylabel(y_setting)
    axes.set_xticks(range(len(x_labels)), x_labels)
    axes.set_xlabel(x_setting)


_PLOT_FUNCTIONS: dict[str, Callable[[Table, Column], Iterator[Axes]]] = {
    "models": _plot_intervals,
    "ablation": _plot_sweeps,
    "curves": _plot_learning_curves,
    "time": _plot_accuracy_by_time,
    "activity": _plot_accuracy_by_activity,
}


def _render_svg(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    cast(Figure, axes.figure).savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def draw_plots(table: Table) -> list[Plot]:
    """Return every plot that applies to the main column of `table`."""
    column = table.main_column
    if not table.rank_rows(column):
        return []
    plots = []
    with rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The viewer renders the text with its own fonts.
        for kind, plot_function in _PLOT_FUNCTIONS.items():
            for number, axes in enumerate(plot_function(table, column), 1):
                name = kind if number == 1 else f"{kind}-{number}"
                plots.append(Plot(name, _render_svg(axes)))
    return plots
