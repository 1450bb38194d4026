"""`format1/` holds what commit f8fc6aa wrote with `run`, `check --accept` and `report`. Never regenerate it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hyperbole
from hyperbole.store.output_directory import OutputDirectory


@pytest.fixture(autouse=True)
def _copy_fixture():
    shutil.copytree(Path(__file__).with_name("format1"), ".", dirs_exist_ok=True)


def read_frame(path):
    return pd.read_csv(path).fillna({"variant": ""})


def test_a_format_1_directory_loads_with_unchanged_values():
    assert json.loads(Path("output/runs.json").read_text())["format"] == 1
    results = hyperbole.report("output")
    assert results.frame.values.tolist() == read_frame("output/results.csv").values.tolist()
    expected_summary = read_frame("output/tables.csv")
    for column in ("mean", "margin", "seeds", "seconds", "parameters"):
        np.testing.assert_allclose(results.summary[column].astype(float), expected_summary[column], rtol=1e-12)
    for result in results.results:
        assert (result.study, result.record.manifest, result.record.optimizations) == ("study", None, None)
        assert result.per_query[0][0].mean(axis=1) == pytest.approx(result.record.summaries[0].means, rel=1e-6)


def test_a_format_1_baseline_passes():
    assert hyperbole.check("study.toml", "baseline.csv", device="cpu", jobs=1).passed


def test_every_file_of_a_format_1_directory_is_recognised_and_a_users_file_is_not():
    paths = [path for path in Path("output").rglob("*") if path.is_file() and path.suffix != ".npz"]
    Path("output/plots/2-layer-ablation.svg").write_text("<svg/>")
    owned_names = OutputDirectory(Path("output")).list_owned_files()
    assert sorted(owned_names) == sorted(path.relative_to("output").as_posix() for path in paths)


def test_one_new_seed_keeps_every_format_1_run_and_all_new_seeds_supersede_them():
    old_keys = {result.run.key for result in hyperbole.report("output").results}
    Path("study.toml").write_text(Path("study.toml").read_text().replace("A study", "Another description"))
    hyperbole.run("study.toml", out="output", seeds=1, models="BPR", device="cpu", jobs=1)
    assert old_keys < {result.run.key for result in hyperbole.report("output").results}

    hyperbole.run("study.toml", out="output", device="cpu", jobs=1)
    index = json.loads(Path("output/runs.json").read_text())
    assert (index["format"], {run["key"] for run in index["superseded"]}) == (2, old_keys)
    assert old_keys.isdisjoint(run["key"] for run in index["runs"])
    assert old_keys < {path.stem for path in Path("output/runs").iterdir()}
