"""`Results` displays as Markdown, and its `write` changes only the files that hyperbole wrote."""

from pathlib import Path

import pytest

from helpers.builders import make_fake_results
from hyperbole.core.errors import InputError
from hyperbole.reports.results import LEADERBOARD_FILE, TABLE_FILES, Results
from hyperbole.store.output_directory import OutputDirectory


def make_results(dataset="first"):
    return Results("study", make_fake_results("A", [0.1], dataset=dataset))


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in Path(directory).rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("name", [*TABLE_FILES, LEADERBOARD_FILE])
def test_a_name_conflict_with_a_user_file_aborts_the_whole_write(name):
    Path("paper").mkdir()
    Path("paper", name).write_text("user content")
    with pytest.raises(InputError, match=f"{name} was not written by hyperbole"):
        make_results().write("paper", page=name == LEADERBOARD_FILE)
    assert Path("paper", name).read_text() == "user content"
    assert list_files("paper") == {name}


def test_write_removes_only_owned_obsolete_plots():
    Path("paper/plots").mkdir(parents=True)
    Path("paper/plots/2-layer-ablation.svg").write_text("<svg/>")
    make_results("first").write("paper")
    assert list(Path("paper/plots").glob("1-first*"))
    make_results("second").write("paper")
    assert not list(Path("paper/plots").glob("1-first*"))
    assert list(Path("paper/plots").glob("1-second*"))
    assert Path("paper/plots/2-layer-ablation.svg").read_text() == "<svg/>"


def test_only_the_lock_holder_can_write():
    directory = OutputDirectory(Path("paper"))
    with directory.acquire_lock():
        with pytest.raises(InputError, match="another command is writing"):
            make_results().write("paper", page=False)
        assert list_files("paper") == set()
        make_results().write(directory, page=False)
    assert list_files("paper") == set(TABLE_FILES)


def test_str_repr_and_notebook_output_are_the_markdown():
    results = make_results()
    assert results.markdown().startswith("## first, sparse, paper track")
    assert str(results) == repr(results) == results._repr_markdown_() == results.markdown()
