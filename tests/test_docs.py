"""Tests of the docs. In page order, a block with `title="name"` is written to a file, and one marked `test` is run."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from hyperbole.engine.config import TrainingConfig
from hyperbole.models import FEATURED
from hyperbole.planning.planner import Planner
from hyperbole.recbole_adapter.model_traits import get_model_class
from hyperbole.recbole_adapter.registry import UNSUPPORTED_MODELS, list_recbole_models
from hyperbole.studies.schema import load_study
from hyperbole.studies.selection import make_selection

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in [ROOT / "README.md", ROOT / "reports/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
BLOCK_PATTERN = re.compile(r'^```(\w+) (?:title="(.+?)"|test)\n(.*?)^```', re.M | re.S)


def find_undocumented_keys(keys, page):
    return [key for key in keys if f"`{key}`" not in PAGES[page]]


def find_table_words(markdown):
    table_rows = re.findall(r"(?m)^\|.*", markdown)
    return set(re.findall(r"\w+", "".join(table_rows)))


@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if BLOCK_PATTERN.search(text)])
def test_examples_exit_with_status_zero(page, cli):
    for language, file_name, body in BLOCK_PATTERN.findall(PAGES[page]):
        if file_name:
            Path(file_name).write_text(body, "utf-8")
        elif language == "python":
            process = subprocess.run([sys.executable, "-c", body], capture_output=True, encoding="utf-8")
            assert process.returncode == 0, process.stderr
        else:
            for line in body.splitlines():
                status, stdout, stderr = cli(*shlex.split(line, comments=True)[1:])
                assert status == 0, stderr
                assert stdout, line


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_point_to_existing_files(page):
    directory = (ROOT / page).parent
    links = re.findall(r"\]\((?!http)([^)#]+)", PAGES[page])
    assert [link for link in links if not (directory / link).exists()] == []


@pytest.mark.parametrize("name", FEATURED)
def test_model_settings_are_documented(name):
    keys = get_model_class(name).settings_class.model_fields
    assert find_undocumented_keys(keys, f"docs/models/{name.lower()}.md") == []


def test_training_settings_are_documented():
    assert find_undocumented_keys(TrainingConfig.model_fields, "docs/studies.md") == []


def test_each_recbole_model_is_documented_as_supported_or_unsupported():
    supported_section, unsupported_section = PAGES["docs/recbole.md"].split("These are refused")
    assert set(list_recbole_models()) - find_table_words(supported_section) == set(UNSUPPORTED_MODELS)
    assert set(UNSUPPORTED_MODELS) <= find_table_words(unsupported_section)


@pytest.mark.parametrize("path", sorted(ROOT.glob("reports/defaults/*.toml")), ids=lambda path: path.stem)
def test_defaults_are_chosen_on_validation_rows(path):
    selection = Planner(make_selection(load_study(path)), "cpu").selection
    assert {entry.protocol.holdout for entry in selection.datasets} == {"validation"}
