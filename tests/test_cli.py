import subprocess
import sys

import hyperbole
from helpers.datasets import write_study


def run_without_importing(forbidden_modules, commands):
    """Run `commands` in a new process and return its output. Fail if it imports any of `forbidden_modules`."""
    script = f"""
import sys
from hyperbole.cli import app
for arguments in {commands!r}:
    app(arguments, standalone_mode=False)
assert not sys.modules.keys() & {forbidden_modules!r}
"""
    return subprocess.check_output([sys.executable, "-c", script], encoding="utf-8")


def test_help_and_version_import_no_numerical_library():
    output = run_without_importing({"numpy", "pandas", "torch"}, [["--help"], ["run", "--help"], ["--version"]])
    assert "--out DIR" in output
    assert output.splitlines()[-1].startswith("hyperbole ")


def test_commands_that_do_not_train_never_import_torch(log_file):
    hyperbole.run(write_study(), out="out")
    output = run_without_importing({"torch"}, [["list"], ["verify", "out"], ["report", "out"], ["split", "study.toml"]])
    assert all(name in output for name in ("quickstart", "HyperRec", "LightGCN", "citeulike-a-dhcf", "recdr"))


def test_compare_prints_the_gain_over_each_rival(cli, log_file):
    frame = hyperbole.run(write_study(seeds=3, models={"Popularity": {}, "RP3beta": {}}), out="out").frame
    means = frame[frame["metric"] == frame["metric"][0]].groupby("model")["value"].mean()
    status, output, _ = cli("compare", "out", "--model", "RP3beta")
    assert status == 0
    assert f"{means['RP3beta'] / means['Popularity'] - 1:+.1%} ± " in output
    assert cli("compare", "out", "--model", "Absent")[0] == 2
