"""Markdown, CSV, LaTeX and terminal output."""

import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
from markdown_it import MarkdownIt


def test_markdown_escapes_names(markup_directory, markup_names):
    markdown = (markup_directory / "tables.md").read_text("utf-8")
    html = MarkdownIt("commonmark").enable("table").render(markdown)
    _, *name_cells = [row[0] for row in ElementTree.fromstring(f"<all>{html}</all>").iter("tr")]
    assert [(cell.text, len(cell)) for cell in name_cells] == [(name, 0) for name in markup_names]


def test_csv_escapes_formulas(markup_directory, markup_names):
    expected = [name.replace("=", "'=") for name in markup_names]
    for file_name in ("results.csv", "tables.csv"):
        assert list(pd.read_csv(markup_directory / file_name)["model"].unique()) == expected


def test_latex_escapes_names_and_compiles(markup_directory, example_results, skip_or_fail):
    assert r"a\_b \& \textless{}script" in (markup_directory / "tables.tex").read_text("utf-8")
    if not shutil.which("pdflatex"):
        skip_or_fail("pdflatex is not installed")
    example_results.write("example", page=False)
    body = r"\input{out/tables.tex}\input{example/tables.tex}"
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, capture_output=True, errors="replace")
    assert process.returncode == 0, process.stdout


def test_a_narrow_terminal_splits_the_columns_and_repeats_the_labels(example_results, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "60")
    example_results.show()
    output = capsys.readouterr().out
    assert "0.5101 ± 0.0251" in output
    assert output.count("Later") == 2
