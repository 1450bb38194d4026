import json
from pathlib import Path

import pytest

import hyperbole
from helpers.datasets import make_interaction_log, write_study
from hyperbole import InputError
from hyperbole.store.output_directory import FILE_INDEX, OutputDirectory


@pytest.mark.parametrize("name", ["results.csv", "tables.tex", "runs.json", ".receipt", ".lock"])
def test_run_refuses_to_overwrite_a_users_file_before_it_trains(cli, log_file, name):
    Path(name).write_text("user content")
    status, _, errors = cli("run", write_study(), "--out", ".")
    assert status == 2
    assert f"{name} was not written by hyperbole" in errors
    assert Path(name).read_text() == "user content"
    assert not Path("runs").exists()


def test_run_keeps_an_input_named_like_an_output():
    make_interaction_log().to_csv("results.csv", index=False)
    expected = Path("results.csv").read_bytes()
    with pytest.raises(InputError, match=r"results\.csv was not written"):
        hyperbole.run(write_study(datasets=["results.csv"]), out=".")
    assert Path("results.csv").read_bytes() == expected


def test_edited_files_are_protected_but_converted_line_endings_are_ignored():
    directory = OutputDirectory(Path("out"))
    directory.write_files({"edited": "a\n", "converted": "a\n", "obsolete": "a\n"})
    Path("out/edited").write_text("b\n")
    Path("out/converted").write_bytes(b"a\r\n")
    with pytest.raises(InputError, match="edited after hyperbole wrote it"):
        directory.write_files({"converted": "c\n", "edited": "c\n"})
    assert Path("out/converted").read_bytes() == b"a\r\n"
    directory.write_files({"converted": "c\n"}, remove=["edited", "obsolete"])
    assert {path.name: path.read_text() for path in Path("out").glob("[a-z]*")} == {"edited": "b\n", "converted": "c\n"}


@pytest.mark.parametrize("successful_writes", range(4))
def test_files_stay_owned_whenever_a_write_is_interrupted(monkeypatch, successful_writes):
    directory = OutputDirectory(Path("out"))
    remaining_writes = iter(range(successful_writes))
    directory.write_files({"a": "old", "b": "old"})
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", lambda _: next(remaining_writes))
        with pytest.raises(StopIteration):
            directory.write_files({"a": "new", "b": "new"})
    assert sorted(directory.list_owned_files()) == ["a", "b"]


def test_a_file_index_cannot_claim_a_file_outside_its_directory():
    OutputDirectory(Path()).write_files({"notes": "text"})
    hashes = json.loads(Path(FILE_INDEX).read_text())["files"]
    Path("out").mkdir()
    Path("out", FILE_INDEX).write_text(json.dumps({"files": {"../notes": hashes["notes"]}}))
    assert OutputDirectory(Path("out")).list_owned_files() == []
