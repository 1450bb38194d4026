"""The leaderboard: one self-contained HTML page, and a copy of each plot as an SVG file."""

from base64 import b64encode
from collections.abc import Sequence
from importlib import resources

from jinja2 import Environment, StrictUndefined, Template

from hyperbole.reports.comparison import Table
from hyperbole.reports.rendering.plots import draw_plots
from hyperbole.reports.rendering.table import DisplayTable
from hyperbole.reports.rendering.text import make_slug
from hyperbole.store.output_directory import OutputDirectory

_PLOT_PREFIX = "plots/"


def list_owned_plots(directory: OutputDirectory) -> list[str]:
    """Return the names of the plots in `directory` that hyperbole wrote and that are unchanged since."""
    return [name for name in directory.list_owned_files() if name.startswith(_PLOT_PREFIX)]


def _load_template() -> Template:
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined)
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    resource = resources.files("hyperbole.reports.rendering") / "leaderboard.html"
    return environment.from_string(resource.read_text("utf-8"))


def _get_table_task(table: Table) -> str:
    """Return the first task other than `general`, so that one sequential model makes the table sequential."""
    return next((row.run.task for row in table.rows if row.run.task != "general"), "general")


def render_page(
    page_name: str, title: str, tables: Sequence[Table], display_tables: Sequence[DisplayTable], footer: Sequence[str]
) -> dict[str, str | bytes]:
    """Render the leaderboard page and its plots.

    Args:
        page_name: The file name of the page.
        title: The heading of the page.
        tables: The tables to plot, one for each section of the page.
        display_tables: The formatted cells of each of `tables`.
        footer: The legend, followed by the paragraphs for the end of the page.

    Returns:
        The content of each file, by its path relative to the output directory.
    """
    plots_by_table = [draw_plots(table) for table in tables]
    files: dict[str, str | bytes] = {}
    for table_number, (table, plots) in enumerate(zip(tables, plots_by_table, strict=True), 1):
        for plot in plots:
            files[f"{_PLOT_PREFIX}{table_number}-{make_slug(table.title)}-{plot.name}.svg"] = plot.svg

    tasks = [_get_table_task(table) for table in tables]
    filters = {
        "task": sorted(set(tasks)),
        "dataset": sorted({table.run.dataset for table in tables}),
        "metric": sorted({column.metric for table in tables for column in table.columns}),
    }
    sections = zip(tables, tasks, display_tables, plots_by_table, strict=True)
    files[page_name] = _load_template().render(title=title, filters=filters, sections=sections, footer=footer)
    return files
