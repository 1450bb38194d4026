"""Converts splits and settings to RecBole objects, and holds every workaround for RecBole."""

import warnings

# Two docstrings in RecBole have LaTeX escapes. Python reports them at import if the installer compiled no bytecode.
warnings.filterwarnings("ignore", ".*invalid escape sequence", SyntaxWarning, module=".*recbole")
