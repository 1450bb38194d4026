from pathlib import Path

import pytest

import hyperbole
from hyperbole.execution.versions import get_software_versions, hash_source_tree

SOURCES = {"cli.py": b"A = 1\n", "models/agree.py": b"B = 2\n"}


def write_and_hash_sources(directory, sources):
    for name, content in sources.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return hash_source_tree(Path(directory))


def test_the_hash_ignores_line_endings_and_the_installation_directory():
    windows_sources = {name: content.replace(b"\n", b"\r\n") for name, content in SOURCES.items()}
    assert write_and_hash_sources("unix", SOURCES) == write_and_hash_sources("windows", windows_sources)


@pytest.mark.parametrize("change", [{"cli.py": b"A = 0\n"}, {"models/agree.py": b"B = 0\n"}, {"models/new.py": b""}])
def test_a_change_to_any_file_changes_the_hash(change):
    assert write_and_hash_sources("old", SOURCES) != write_and_hash_sources("new", SOURCES | change)


def test_the_version_of_hyperbole_covers_the_whole_package():
    assert get_software_versions()["hyperbole"] == hash_source_tree(Path(hyperbole.__file__).parent)
