import shutil

import pytest

from hyperbole import models
from hyperbole.planning.model_source import hash_model_source
from hyperbole.recbole_adapter import registry
from hyperbole.recbole_adapter.model_traits import get_model_class
from hyperbole.studies import run_keys

OVERRIDES = "recbole_adapter/model_overrides"
MODEL_NAMES = ("DHCF", "ReCDR", "Popularity", "BPR", "LightGCN", "NGCF", "HGN", "ItemKNN")
STATEMENT = "\nEDITED = 1\n"


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    """Make the hash functions read a copy of the package."""
    directory = tmp_path / "hyperbole"
    shutil.copytree(run_keys.PACKAGE_DIRECTORY, directory, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(run_keys, "PACKAGE_DIRECTORY", directory)
    return directory


def compute_hashes():
    """Return the engine's hash and each model's hash, bypassing the cache of the process."""
    hash_uncached = hash_model_source.__wrapped__
    hashes = {name: hash_uncached(get_model_class(name), False) for name in MODEL_NAMES}
    hashes["pretrained NGCF"] = hash_uncached(get_model_class("NGCF"), True)
    hashes["user"] = hash_uncached(type("UserModel", (get_model_class("BPR"),), {}), False)
    hashes["engine"] = run_keys.hash_engine_source()
    return hashes


def find_changed_hashes(original_hashes):
    return {name for name, value in compute_hashes().items() if value != original_hashes[name]}


def append_text(path, text):
    path.write_text(path.read_text("utf-8") + text, "utf-8")


@pytest.mark.parametrize(
    "path",
    [
        "engine/experiment.py",
        "engine/training/loop.py",
        "ops/sparse.py",
        "protocols/splitting.py",
        "models/base/general.py",
        "recbole_adapter/dataset.py",
        "recbole_adapter/corrections.py",
        "data/interactions.py",
        "core/disk_cache.py",
    ],
)
def test_an_edit_to_shared_code_changes_the_engine_hash(package_directory, path):
    original_hash = run_keys.hash_engine_source()
    append_text(package_directory / path, STATEMENT)
    assert run_keys.hash_engine_source() != original_hash


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("models/dhcf.py", {"DHCF", "user"}),
        ("models/recdr/node2vec.py", {"ReCDR", "user"}),
        ("models/pinsage.py", {"user"}),
        (f"{OVERRIDES}/bpr.py", {"BPR", "pretrained NGCF", "user"}),
        (f"{OVERRIDES}/_graph.py", {"LightGCN", "NGCF", "pretrained NGCF", "user"}),
        (f"{OVERRIDES}/hgn.py", {"HGN", "user"}),
        ("reports/statistics.py", set()),
        ("data/readers/tabular.py", set()),
    ],
)
def test_an_edit_changes_only_the_hashes_of_models_that_use_the_file(package_directory, path, expected):
    original_hashes = compute_hashes()
    append_text(package_directory / path, STATEMENT)
    assert find_changed_hashes(original_hashes) == expected


@pytest.mark.parametrize(
    "statement",
    [
        "from hyperbole.models.pinsage import PinSage",
        "from hyperbole.models import PinSage",
        "import hyperbole.models.pinsage",
        "from hyperbole import models",
        "from . import pinsage",
        "from .pinsage import PinSage",
    ],
)
def test_a_model_hash_covers_imported_models(package_directory, statement):
    append_text(package_directory / "models/dhcf.py", f"\n{statement}\n")
    original_hashes = compute_hashes()
    append_text(package_directory / "models/pinsage.py", STATEMENT)
    assert find_changed_hashes(original_hashes) == {"DHCF", "user"}


@pytest.mark.parametrize("path", ["engine/experiment.py", "models/dhcf.py", f"{OVERRIDES}/bpr.py"])
def test_comments_docstrings_and_formatting_change_no_hash(package_directory, path):
    path = package_directory / path
    source = path.read_text("utf-8")
    path.write_text(f"{source}\nclass Example:\n    size = 1\n    def get_name(self): return 'a'\n", "utf-8")
    original_hashes = compute_hashes()
    documented_class = '''
class Example:  # A comment.
    """A class docstring."""

    size = (1)
    """An attribute docstring."""

    def get_name(self):
        """A function docstring."""
        return "a"
'''
    path.write_text(source.replace('"""', '"""Edited. ', 1) + documented_class, "utf-8")
    assert find_changed_hashes(original_hashes) == set()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("x = 0", "x = False"),
        ("x = ''", "x = None"),
        ("x = 'a'", "x = 'b'"),
        ("x = y[1:]", "x = y[:1]"),
        ("x = {**y, a: b}", "x = {y: a, **b}"),
        ("if x:\n    a()\n    b()", "if x:\n    a()\nb()"),
    ],
)
def test_different_syntax_trees_have_different_hashes(package_directory, first, second):
    path = package_directory / "ops/example.py"
    path.write_text(first, "utf-8")
    first_hash = run_keys.hash_engine_source()
    path.write_text(second, "utf-8")
    assert run_keys.hash_engine_source() != first_hash


def test_a_new_model_and_its_registry_lines_change_no_builtin_hash(package_directory, monkeypatch):
    original_hashes = compute_hashes()
    (package_directory / "models/newmodel.py").write_text("class NewModel: ...\n", "utf-8")
    append_text(package_directory / "models/__init__.py", '\nMODELS["NewModel"] = "A new model"\n')
    append_text(package_directory / "recbole_adapter/registry.py", '\nVERIFIED_OPTIMIZATIONS["NewModel"] = ()\n')
    monkeypatch.setitem(models.MODELS, "NewModel", "A new model")
    monkeypatch.setitem(registry.VERIFIED_OPTIMIZATIONS, "NewModel", ())
    assert find_changed_hashes(original_hashes) == {"user"}


def test_a_new_override_module_changes_the_hash_of_its_model(package_directory):
    original_hashes = compute_hashes()
    (package_directory / OVERRIDES / "itemknn.py").write_text("def apply_patches(): ...\n", "utf-8")
    assert find_changed_hashes(original_hashes) == {"ItemKNN", "user"}


@pytest.mark.parametrize(
    ("table_name", "entry", "name"),
    [
        ("VERIFIED_OPTIMIZATIONS", {"DHCF": ()}, "DHCF"),
        ("VERIFIED_OPTIMIZATIONS", {"LightGCN": (registry.Optimization.CHECKPOINTS,)}, "LightGCN"),
        ("FIXED_SETTINGS", {"HGN": {"loss_type": "a reason"}}, "HGN"),
        ("TRAINED_ON_USERS", {"HGN"}, "HGN"),
        ("DETERMINISTIC_MODELS", {"HGN"}, "HGN"),
        ("FAULTY_PREDICT_MODELS", {"HGN"}, "HGN"),
        ("LEGACY_CONSTRUCTOR_MODELS", {"HGN"}, "HGN"),
    ],
)
def test_a_registry_entry_changes_the_hash_of_its_model(monkeypatch, table_name, entry, name):
    original_hashes = compute_hashes()
    monkeypatch.setattr(registry, table_name, getattr(registry, table_name) | entry)
    assert find_changed_hashes(original_hashes) == {name, "user"}
