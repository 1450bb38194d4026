"""CSV rendering, with escaping of text that a spreadsheet would evaluate."""

import re

import pandas as pd

_FORMULA_PATTERN = re.compile(r"[=+@\t\r]|-(?![\d.]+$)")


def escape_csv_formula[Value](value: Value) -> Value | str:
    """Prefix an apostrophe to a string that a spreadsheet would parse as a formula. Return other values unchanged."""
    if isinstance(value, str) and _FORMULA_PATTERN.match(value):
        return f"'{value}"
    return value


def render_csv(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV without its index, with formulas escaped."""
    text_columns = frame.select_dtypes(exclude=["number", "bool"])
    escaped_columns = {name: frame[name].map(escape_csv_formula) for name in text_columns}
    return str(frame.assign(**escaped_columns).to_csv(index=False, lineterminator="\n"))
