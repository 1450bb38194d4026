import os
import sys

from recbole.utils import get_model

from helpers.builders import CPU
from hyperbole.recbole_adapter.config import make_config


def test_config_ignores_argv_evaluates_no_string_and_keeps_the_environment(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script", "--embedding_size=3"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    config = make_config(get_model("BPR"), {"expression": "1 + 1"}, 0, CPU)
    assert config["expression"] == "1 + 1"
    assert config["embedding_size"] == 64
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "5"
