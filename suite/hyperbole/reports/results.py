"""`Results`, the return type of `hyperbole.run` and `hyperbole.report`."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import pandas as pd

from hyperbole.reports.comparison import Table
from hyperbole.reports.frames import build_query_frame, build_results_frame, build_summary_frame
from hyperbole.reports.grouping import build_tables
from hyperbole.reports.model_comparison import build_comparison_frame, compare_with_rivals
from hyperbole.reports.rendering.comparison_table import LEGEND, build_display_table
from hyperbole.reports.rendering.csv import render_csv
from hyperbole.reports.rendering.latex import render_latex
from hyperbole.reports.rendering.report import Report
from hyperbole.reports.rendering.table import DisplayTable
from hyperbole.store.output_directory import OutputDirectory
from hyperbole.store.queries import Result

LEADERBOARD_FILE = "leaderboard.html"
TABLE_FILES = ("results.csv", "tables.csv", "tables.md", "tables.tex")
"""The files that `Results.write` always writes. With `page=True` it adds `LEADERBOARD_FILE` and `plots/*.svg`."""


class Results(Report):
    """The results of a set of runs, as DataFrames, tables and files.

    `markdown()` and `str()` return the tables as Markdown, and `show()` prints them.

    Attributes:
        title: The heading of the leaderboard page: the name of the study, or of the directories.
        results: One `Result` for each planned run, including those that failed or have not run.

    Example:
        >>> results = hyperbole.run("quickstart")
        >>> results.failures
        []
        >>> means = results.summary.pivot_table("mean", index="model", columns="metric")
        >>> results.write("paper/tables")
    """

    def __init__(self, title: str, results: Iterable[Result]) -> None:
        self.title = title
        self.results = list(results)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The content of `results.csv`: one row for each metric value of each finished run.

        The columns are `dataset`, `protocol`, `track`, `target`, `candidates`, `model`, `variant`, `seed`, `metric`
        and `value`. `study`, `table` and `label` follow if they are needed to identify a row.
        """
        return build_results_frame(self.results, self.tables)

    @property
    def summary(self) -> pd.DataFrame:
        """The content of `tables.csv`: one row for each table cell, aggregated over the seeds.

        In place of `seed` and `value` it has `mean`, `margin` (the half-width of the 95% interval), `seeds` (their
        count), `seconds` (the mean duration of a run) and `parameters`. `mode` follows if any model has one.
        """
        return build_summary_frame(self.tables)

    def compare_models(self, model: str) -> pd.DataFrame:
        """Compare `model` with every other row, in each column of each table that has it.

        Args:
            model: A row's label as the tables show it, or the name of a model that has one row in each table.

        Returns:
            One row for each rival and metric, with the full ranking first. `table`, `dataset`, `protocol`, `target`,
            `candidates`, `metric`, `model` and `rival` identify it. `mean`, `rival_mean` and `difference` are
            absolute. `gain` is a fraction of the rival's mean, and `gain_low` and `gain_high` are its 95% interval.
            `p` is for this comparison alone. `corrected_p` is corrected as in the table, and decides `outcome`:
            `higher`, `lower` or `not significant`. If that is `not tested`, `reason` says why.

        Raises:
            InputError: `model` names no row, several rows of one table, or a row without a rival.
        """
        return build_comparison_frame(compare_with_rivals(self.tables, model))

    def get_query_metrics(self) -> pd.DataFrame:
        """Return the value of each metric for each test query of each finished run.

        Returns:
            The columns of `frame`, with `query_index` and `history_length` before `value`. Records hold no query ids:
            `query_index` counts from 0 through the target's rows of the `queries.csv` that `hyperbole split` writes
            for the same seed. The text columns are categorical.
        """
        return build_query_frame(self.tables)

    @property
    def failures(self) -> list[str]:
        """One line for each failed run, with its data set, model, seed and error. Empty if no run failed."""
        return [
            f"{result.run.title}: {result.record.error}"
            for result in self.results
            if result.record is not None and not result.finished
        ]

    @cached_property
    def tables(self) -> list[Table]:
        """The comparison tables, with their samples and significance tests: one for each target and set of splits."""
        return build_tables(self.results)

    @cached_property
    def display_tables(self) -> list[DisplayTable]:
        """The formatted cells and notes of each of `tables`."""
        return [build_display_table(table) for table in self.tables]

    @property
    def environments(self) -> list[str]:
        """One sentence for each distinct combination of versions and hardware among the finished runs."""
        records = [result.record for result in self.results if result.record is not None and result.finished]
        descriptions = {
            f"hyperbole {record.version} (engine {record.engine}), "
            f"torch {record.key_inputs['torch']} and RecBole {record.key_inputs['recbole']} "
            f"on {record.hardware} with {record.threads} thread(s)"
            for record in records
        }
        return [f"Run by {description}." for description in sorted(descriptions)]

    @property
    def footer(self) -> list[str]:
        """The paragraphs below the tables: the legend, then `environments`."""
        return [LEGEND, *self.environments]

    def latex(self) -> str:
        """Return the content of `tables.tex`. It requires the LaTeX packages `booktabs` and `graphicx`."""
        return render_latex(self.display_tables, LEGEND)

    def write(self, out: str | Path | OutputDirectory, page: bool = True) -> None:
        """Write `results.csv`, `tables.csv`, `tables.md` and `tables.tex`.

        Args:
            out: The output directory. A caller that holds its lock passes the locked `OutputDirectory`.
            page: Also write `leaderboard.html` and `plots/*.svg`, and remove hyperbole's obsolete plots.

        Raises:
            InputError: Another command holds the lock, or a user's file has one of the names. Nothing is written then.
        """
        directory = out if isinstance(out, OutputDirectory) else OutputDirectory(Path(out).expanduser())
        with directory.acquire_lock():
            contents = (render_csv(self.frame), render_csv(self.summary), self.markdown(), self.latex())
            files: dict[str, str | bytes] = dict(zip(TABLE_FILES, contents, strict=True))
            previous_plots = []
            if page:
                # Imported here because it loads matplotlib, which is slow.
                from hyperbole.reports.rendering.html import list_owned_plots, render_page

                files |= render_page(LEADERBOARD_FILE, self.title, self.tables, self.display_tables, self.footer)
                previous_plots = list_owned_plots(directory)
            directory.write_files(files, remove=previous_plots)
