"""The input of every renderer: a titled grid of plain text, with emphasis and notes."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cell:
    text: str
    rank: int = 0
    """1 for the best value of a column, 2 for the second best, and 0 for no emphasis."""
    significance_mark: str = ""
    annotation: str = ""
    """Secondary text, such as the gain over the best baseline."""
    sort_value: float | None = None


@dataclass(frozen=True)
class DisplayTable:
    title: str
    header: list[str]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    numeric_columns: range = range(0)
    """The indices of the right-aligned columns."""
