import io
import json
from pathlib import Path

import numpy as np
import pytest

import hyperbole
from helpers.datasets import write_study
from hyperbole import InputError
from hyperbole.store.run_store import RunStore


@pytest.fixture
def stored_results(log_file):
    return hyperbole.run(write_study(), out="out")


@pytest.fixture
def record_path(stored_results):
    (path,) = Path("out/runs").iterdir()
    return path


class MarkerFileCreator:
    """Unpickling an instance creates the empty file `marker` in the test's directory."""

    def __reduce__(self):
        return Path.touch, (Path("marker"),)


def make_pickled_record(_content):
    buffer = io.BytesIO()
    np.savez(buffer, record=np.array([MarkerFileCreator()], dtype=object))
    return buffer.getvalue()


@pytest.mark.parametrize(
    "corrupt_content",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: content[:-30], id="truncated"),
        pytest.param(lambda content: content[:200] + b"x" * 9 + content[209:], id="overwritten"),
        pytest.param(make_pickled_record, id="pickled"),
    ],
)
def test_a_corrupt_record_counts_as_missing_and_is_run_again(stored_results, record_path, corrupt_content):
    expected = stored_results.frame
    record_path.write_bytes(corrupt_content(record_path.read_bytes()))
    assert hyperbole.report("out").tables[0].rows[0].status == "0 (1 not run)"
    assert hyperbole.run("study.toml", out="out").frame.equals(expected)
    assert hyperbole.report("out").frame.equals(expected)
    assert not Path("marker").exists()


def test_records_and_indexes_are_stored_under_their_format_1_keys(stored_results, record_path):
    (result,) = stored_results.results
    (stored_run,) = json.loads(Path("out/runs.json").read_text())["runs"]
    assert stored_run["recipe"] == result.run.config_hash
    assert stored_run["data"] == result.run.data_hash
    assert stored_run["queries"] == result.run.split_hash
    assert stored_run.keys().isdisjoint({"config_hash", "data_hash", "split_hash"})

    with np.load(record_path) as arrays:
        assert sorted(arrays) == ["activity0", "record", "values0"]
        stored_record = json.loads(arrays["record"].tobytes())
    assert stored_record["parts"]["source"] == result.record.key_inputs["source"]
    assert stored_record.keys().isdisjoint({"key_inputs", "summaries"})
    (stored_summary,) = stored_record["figures"]
    assert stored_summary.keys() == {"target", "candidates", "means", "ties_won", "queries", "tied"}
    assert stored_summary["means"] == result.record.summaries[0].means
    assert stored_summary["queries"] == 60


def test_an_index_in_a_newer_format_is_rejected_and_not_modified(stored_results):
    index_path = Path("out/runs.json")
    expected = json.dumps(json.loads(index_path.read_text()) | {"format": 99})
    index_path.write_text(expected)
    with pytest.raises(InputError, match="Upgrade hyperbole"):
        hyperbole.run("study.toml", out="out")
    assert index_path.read_text() == expected


def test_two_commands_cannot_write_to_one_directory(stored_results):
    with RunStore(Path("out")).acquire_lock(), pytest.raises(InputError, match="another command"):
        hyperbole.run("study.toml", out="out")


def test_a_failed_write_preserves_the_previous_checkpoint(monkeypatch):
    def raise_disk_full(_descriptor):
        raise OSError(28, "No space left on device")

    run_store = RunStore(Path("out"))
    run_store.save_checkpoint("abc", b"old")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        run_store.save_checkpoint("abc", b"new")
    assert {path.name: path.read_bytes() for path in Path("out/checkpoints").iterdir()} == {"abc": b"old"}
