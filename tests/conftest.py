import os
from functools import cache
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from helpers.datasets import make_interaction_log
from hyperbole.data.download import UnreachableError
from hyperbole.data.sources import Source

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# One thread is fastest on tiny data, and makes a study run in the test's process.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
if "HYPERBOLE_DATA" in os.environ:
    os.environ["HYPERBOLE_DATA"] = str(Path(os.environ["HYPERBOLE_DATA"]).resolve())


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks its data or its tools")
    parser.addoption("--require-cuda", action="store_true", help="fail the CUDA tests if there is no GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        skip_or_fail = pytest.fail if item.config.getoption("--require-cuda") else pytest.skip
        skip_or_fail("CUDA is not available")


@pytest.fixture(scope="session")
def skip_or_fail(request):
    """Return a function that skips the test with a reason, or fails it under `--no-skips`."""
    return pytest.fail if request.config.getoption("--no-skips") else pytest.skip


@pytest.fixture(scope="session")
def load_public_dataset(skip_or_fail):
    """Return a function that loads a catalogue data set by name."""

    @cache
    def load_dataset(name):
        try:
            return Source.from_config(name).load_interactions(Path())
        except UnreachableError as error:
            skip_or_fail(str(error))

    return load_dataset


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def log_file():
    make_interaction_log().to_csv("log.csv", index=False)
    return "log.csv"


@pytest.fixture
def cli(monkeypatch, capsys):
    """Return a function that runs the CLI in this process, and returns its exit status, stdout and stderr."""
    from hyperbole import cli

    def run_cli(*arguments):
        monkeypatch.setattr("sys.argv", ["hyperbole", *map(str, arguments)])
        monkeypatch.setattr(cli.logger, "handlers", [])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        cli.logger.handlers.clear()
        return (exit_info.value.code, *capsys.readouterr())

    return run_cli
