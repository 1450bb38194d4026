"""The base class of every command's result."""

from hyperbole.reports.rendering.markdown import render_markdown
from hyperbole.reports.rendering.table import DisplayTable
from hyperbole.reports.rendering.terminal import print_tables


class Report:
    """A result that is displayed as tables. `str()`, `repr()` and notebooks show its Markdown."""

    @property
    def display_tables(self) -> list[DisplayTable]:
        """The formatted cells and notes of each table."""
        raise NotImplementedError

    @property
    def footer(self) -> list[str]:
        """The paragraphs below the last table."""
        return []

    def markdown(self) -> str:
        """Return the tables, their notes and the footer as GitHub-flavoured Markdown."""
        return render_markdown(self.display_tables, self.footer)

    def show(self) -> None:
        """Print the tables to standard output: styled in a terminal, and as Markdown otherwise."""
        print_tables(self.display_tables, self.footer)

    def __repr__(self) -> str:
        return self.markdown()

    def _repr_markdown_(self) -> str:
        return self.markdown()
