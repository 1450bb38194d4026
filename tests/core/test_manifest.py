"""A stored run is reused only while every file that the model read is unchanged."""

import importlib
import os
import sys
from pathlib import Path

import pytest

import hyperbole
from helpers.datasets import write_study
from hyperbole.execution import local

MODEL_TEMPLATE = """
import functools, sys
from pathlib import Path
from hyperbole.models import Popularity
{setup}

class Signed(Popularity):
    def full_sort_predict(self, interaction):
        with open("calls.log", "a") as log:
            log.write(".")
        return super().full_sort_predict(interaction) * {sign}
"""
EXTEND_SEARCH_PATH = "sys.path.insert(0, str(Path(__file__).parent.parent / 'helpers'))"
CASES = {
    "sys.path": ("helpers/sign.py", f"{EXTEND_SEARCH_PATH}\nimport sign", "sign.SIGN"),
    "namespace package": ("helpers/parts/sign.py", f"{EXTEND_SEARCH_PATH}\nfrom parts import sign", "sign.SIGN"),
    "importlib": ("model/sign.py", "import importlib", "importlib.import_module('si' + 'gn').SIGN"),
    "file location": (
        "helpers/sign.py",
        "import importlib.util\nspec = importlib.util.spec_from_file_location('sign', 'helpers/sign.py')\n"
        "sign = importlib.util.module_from_spec(spec)\nspec.loader.exec_module(sign)",
        "sign.SIGN",
    ),
    "file at import": ("model/sign.txt", "TEXT = Path(__file__).with_name('sign.txt').read_text()", "int(TEXT[-2:])"),
    "cached file": ("sign.txt", "read_text = functools.cache(Path('sign.txt').read_text)", "int(read_text()[-2:])"),
}


@pytest.fixture
def executed_seeds(monkeypatch):
    seeds = []
    original_execute = local.execute_attempt

    def record_and_execute(attempt, send):
        seeds.append(attempt.job.run.seed)
        return original_execute(attempt, send)

    monkeypatch.setattr(local, "execute_attempt", record_and_execute)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    return seeds


def write_sign(path, sign):
    """Keep the size and the modification time, as an edit within one second does."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f"SIGN = {sign:+d}")
    os.utime(path, (10**9, 10**9))


def write_model(setup, sign):
    Path("model").mkdir(exist_ok=True)
    Path("model/signed.py").write_text(MODEL_TEMPLATE.format(setup=setup, sign=sign))
    return write_study(seeds=2, models={"Signed": {"class": "model/signed.py:Signed"}})


def run_and_get_values(**options):
    results = hyperbole.run("study.toml", jobs=1, **options)
    assert results.failures == []
    return results.frame["value"].tolist()


@pytest.mark.parametrize("case", CASES)
def test_an_edit_to_any_file_that_the_model_read_invalidates_the_stored_run(log_file, executed_seeds, case):
    path, setup, sign = CASES[case]
    write_model("", "-1")
    expected = run_and_get_values()
    write_model(setup, sign)
    write_sign(path, +1)
    executed_seeds.clear()
    assert run_and_get_values(out="out") == run_and_get_values(out="out") != expected
    assert executed_seeds == [0, 1]
    write_sign(path, -1)
    assert run_and_get_values(out="out") == expected
    assert len(list(Path("out/runs/superseded").iterdir())) == 2


def test_an_edit_to_a_module_that_the_caller_imported_first_invalidates_the_stored_run(log_file, monkeypatch):
    write_sign("helpers/early.py", +1)
    monkeypatch.syspath_prepend(Path("helpers").resolve())
    importlib.import_module("early")
    write_model("import early", "early.SIGN")
    try:
        initial_values = run_and_get_values(out="out")
        Path("helpers/early.py").write_text("SIGN = -1")
        assert run_and_get_values(out="out") != initial_values
    finally:
        del sys.modules["early"]


def test_creating_a_file_that_the_model_failed_to_open_invalidates_the_stored_run(log_file, executed_seeds):
    write_model("try:\n    SIGN = int(Path('sign.txt').read_text()[-2:])\nexcept OSError:\n    SIGN = 1", "SIGN")
    initial_values = run_and_get_values(out="out")
    write_sign("sign.txt", -1)
    assert run_and_get_values(out="out") != initial_values


@pytest.mark.parametrize(
    ("name", "reference"),
    [("BPR", "recbole.model.general_recommender.bpr:BPR"), ("RP3beta", "hyperbole.models.rp3beta:RP3beta")],
)
def test_an_installed_class_runs_without_being_imported_again(log_file, name, reference):
    module = importlib.import_module(reference.partition(":")[0])
    study = write_study(training={"epochs": 2}, models={name: {}, "Named": {"class": reference}})
    builtin_value, named_value = hyperbole.run(study, jobs=1).frame["value"]
    assert (named_value, sys.modules[module.__name__]) == (pytest.approx(builtin_value), module)
