"""Statistics, tables, plots and verdicts, computed from run records."""
