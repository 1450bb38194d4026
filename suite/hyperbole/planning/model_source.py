"""The hash of the code that only one model runs. `studies.run_keys` hashes the shared engine."""

from functools import cache
from pathlib import Path

from hyperbole.core.hashing import compute_fingerprint
from hyperbole.models import MODELS
from hyperbole.recbole_adapter.model_traits import get_model_class, get_model_traits
from hyperbole.recbole_adapter.registry import get_registry_entries, list_recbole_models
from hyperbole.studies.run_keys import hash_source_files, list_module_files

_OVERRIDES_PACKAGE = "recbole_adapter.model_overrides"
_MODEL_PACKAGES = ("models", _OVERRIDES_PACKAGE)


def _resolve_model_import(imported_name: str) -> list[Path]:
    """Return the files of the model module or package that contains `imported_name`."""
    for package_name in _MODEL_PACKAGES:
        if imported_name == package_name:
            return list_module_files(package_name)
        if imported_name.startswith(f"{package_name}."):
            # `from hyperbole.models import DHCF` loads the module `dhcf`.
            child_name = imported_name.removeprefix(f"{package_name}.").partition(".")[0].lower()
            return list_module_files(f"{package_name}.{child_name}")
    return []


def _hash_builtin_model(model_class: type, name: str) -> str:
    paths: list[Path] = []
    for base_class in model_class.__mro__:
        if base_class.__module__.startswith("hyperbole."):
            paths += _resolve_model_import(base_class.__module__.removeprefix("hyperbole."))
        elif base_class.__name__ in list_recbole_models():
            # This module patches RecBole's class, even if it defines no subclass.
            paths += _resolve_model_import(f"{_OVERRIDES_PACKAGE}.{base_class.__name__}")
    registry_name = get_model_traits(model_class).recbole_name or name
    entries = [get_registry_entries(name), get_registry_entries(registry_name)]
    return compute_fingerprint(hash_source_files(paths, _resolve_model_import), repr(entries))


def _hash_all_models() -> str:
    paths = [path for package_name in _MODEL_PACKAGES for path in list_module_files(package_name)]
    entries = {name: get_registry_entries(name) for name in sorted({*MODELS, *list_recbole_models()})}
    return compute_fingerprint(hash_source_files(paths, _resolve_model_import), repr(entries))


@cache
def hash_model_source(model_class: type, uses_mf_pretraining: bool) -> str:
    """Hash the modules and registry entries that can change the metrics of `model_class`.

    Args:
        model_class: A built-in class, or a user's class. The hash of a user's class covers all built-in models,
            because it can import each of them. `UserCode` hashes the user's files.
        uses_mf_pretraining: Whether the run initialises its embeddings by training BPR.

    Returns:
        A hash that ignores comments, docstrings and formatting.
    """
    name = get_model_traits(model_class).builtin_name
    if name is None:
        return _hash_all_models()
    source_hash = _hash_builtin_model(model_class, name)
    if not uses_mf_pretraining:
        return source_hash
    return compute_fingerprint(source_hash, _hash_builtin_model(get_model_class("BPR"), "BPR"))
