from pathlib import Path

import pytest

import hyperbole
from helpers.datasets import write_study
from hyperbole import InputError
from hyperbole.core.user_code import UserCode

MODEL_SOURCE = """
import os
import torch
from recbole.model.general_recommender import BPR
from parts.scale import SCALE

class Mine(BPR):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.config = config

    def full_sort_predict(self, interaction):
        raise NotImplementedError

    def predict(self, interaction):
        print("debug output")
        fault = self.config["fault"]
        if fault == "raise":
            raise KeyError("injected fault")
        if fault == "exit" and len(interaction) > 100:
            os._exit(9)
        return super().predict(interaction) * (torch.nan if fault == "nan" else SCALE)
"""


@pytest.fixture(autouse=True)
def _write_model_files(log_file):
    Path("parts").mkdir()
    Path("parts/scale.py").write_text("SCALE = +1\n")
    Path("mine.py").write_text(MODEL_SOURCE)


def write_model_study(**settings):
    return write_study(
        training={"epochs": 20, "learning_rate": 0.02}, models={"BPR": {}, "Mine": {"class": "mine.py:Mine"} | settings}
    )


@pytest.mark.parametrize("reference", ["mine.py:Mine", "mine:Mine"])
def test_a_class_with_predict_alone_runs_and_an_edit_to_its_import_makes_it_stale(reference):
    builtin_value, user_value = hyperbole.run(write_model_study(**{"class": reference}), out="out").frame["value"]
    assert user_value == pytest.approx(builtin_value)
    hyperbole.run("study.toml", out="out")
    assert len(list(Path("out/runs").iterdir())) == 2
    Path("parts/scale.py").write_text("SCALE = -1\n")
    assert hyperbole.run("study.toml", out="out").frame["value"].tolist() == [builtin_value, pytest.approx(0, abs=0.02)]
    assert len(list(Path("out/runs").iterdir())) == 3


def test_the_code_that_was_hashed_is_the_code_that_runs():
    code = UserCode.from_reference("mine.py:Mine", Path.cwd())
    Path("mine.py").write_text("raise RuntimeError")
    assert code.load_class().__name__ == "Mine"


@pytest.mark.parametrize(
    ("fault", "jobs", "message"),
    [("raise", 1, "injected fault"), ("nan", 1, "not finite"), ("exit", 2, "process died")],
)
def test_a_failing_run_does_not_affect_the_other_runs(cli, fault, jobs, message):
    status, output, errors = cli("run", write_model_study(variants={"bad": {"fault": fault}}), "--jobs", jobs)
    assert (status, "Traceback" in errors, "debug output" in output) == (1, False, False)
    assert message in next(line for line in output.splitlines() if line.startswith("- Mine (bad) failed"))
    assert hyperbole.report("results/study").frame["model"].tolist() == ["BPR", "Mine"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"falt": "nan"}, "never reads.*nearest valid name is 'fault'"),
        ({"class": "mine.py:Min"}, "nearest valid name is 'Mine'"),
        ({"class": "mine.py:SCALE"}, "must subclass"),
        ({"class": "mine.py"}, "file.py:Name"),
        ({"class": "nowhere:Mine"}, "no module 'nowhere'"),
    ],
)
def test_a_bad_class_or_a_setting_that_it_never_reads_is_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        hyperbole.run(write_model_study(**settings))


def test_check_model_accepts_a_file_reference():
    Path("parts/scale.py").write_text("SCALE = -1\n")
    with pytest.raises(AssertionError, match="Mine: it does not learn"):
        hyperbole.check_model("mine.py:Mine")
