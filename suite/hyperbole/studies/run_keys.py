"""Hashes of the source code and library versions that every run key depends on."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.util import resolve_name
from pathlib import Path

from hyperbole.core.hashing import compute_fingerprint

PACKAGE_DIRECTORY = Path(__file__).parent.parent
_ENGINE_MODULES = ("protocols", "ops", "models.base", "engine", "recbole_adapter")
_SUPPORT_MODULES = ("core", "data")
"""Hashed only where the engine imports them."""
_EXCLUDED_MODULES = (
    # `hash_model_source` covers these for each model.
    "recbole_adapter.registry",
    "recbole_adapter.model_overrides",
    # The run key holds fingerprints of what the readers return.
    "data.readers",
    # These compute no value.
    "core.errors",
    "core.typing",
)


@dataclass(frozen=True)
class _ParsedSource:
    syntax_hash: str
    imports: frozenset[str]
    """Each imported module and `module.attribute`. A relative import keeps its leading dots."""


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _append_tokens(node: ast.AST, tokens: list[str], imports: set[str]) -> None:
    """Serialize `node` into `tokens` without docstrings, and add the names that it imports to `imports`.

    Empty fields are omitted, so a field that a later Python adds changes nothing. The output of `ast.dump`, and the
    quoting of f-strings by `ast.unparse`, depend on the Python version.
    """
    if isinstance(node, ast.Constant):
        tokens.append(ascii(node.value))
        return
    if isinstance(node, ast.Import):
        imports.update(alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        prefix = "." * node.level + (f"{node.module}." if node.module else "")
        imports.update(prefix + alias.name for alias in node.names)
    tokens.append(f"({type(node).__name__}")
    for field in node._fields:
        value = getattr(node, field, None)
        if not value:
            continue
        for child in value if isinstance(value, list) else (value,):
            if _is_docstring(child):
                continue
            tokens.append(field)
            if isinstance(child, ast.AST):
                _append_tokens(child, tokens, imports)
            else:
                tokens.append(ascii(child))
    tokens.append(")")


@cache
def _parse_source(source: bytes) -> _ParsedSource:
    tokens: list[str] = []
    imports: set[str] = set()
    _append_tokens(ast.parse(source), tokens, imports)
    return _ParsedSource(compute_fingerprint(" ".join(tokens)), frozenset(imports))


def _get_module_name(path: Path) -> str:
    return ".".join(path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts)


def _is_within(module_name: str, parent_names: Iterable[str]) -> bool:
    return any(f"{module_name}.".startswith(f"{parent_name}.") for parent_name in parent_names)


def list_module_files(module_name: str) -> list[Path]:
    """Return the file of a module or all files of a package. `module_name` is relative to `hyperbole`."""
    path = PACKAGE_DIRECTORY.joinpath(*module_name.split("."))
    if path.with_suffix(".py").is_file():
        return [path.with_suffix(".py")]
    return list(path.rglob("*.py"))


def hash_source_files(paths: Iterable[Path], resolve_import: Callable[[str], Iterable[Path]]) -> str:
    """Hash the syntax trees of `paths` and of the files that they import, without comments and docstrings.

    Args:
        paths: Source files under `PACKAGE_DIRECTORY`.
        resolve_import: Maps an imported name relative to `hyperbole`, such as `ops.sparse.SparseMatrix`, to the
            files that must be hashed too.
    """
    hashes: dict[str, str] = {}
    pending_paths = list(paths)
    while pending_paths:
        path = pending_paths.pop()
        module_name = _get_module_name(path)
        if module_name in hashes:
            continue
        parsed = _parse_source(path.read_bytes())
        hashes[module_name] = parsed.syntax_hash
        package_name = f"hyperbole.{module_name}".rpartition(".")[0]
        for imported_name in parsed.imports:
            root_name, _, relative_name = resolve_name(imported_name, package_name).partition(".")
            if root_name == "hyperbole":
                pending_paths.extend(resolve_import(relative_name))
    return compute_fingerprint(repr(sorted(hashes.items())))


def _resolve_support_import(imported_name: str) -> list[Path]:
    if not _is_within(imported_name, _SUPPORT_MODULES) or _is_within(imported_name, _EXCLUDED_MODULES):
        return []
    return list_module_files(imported_name) or list_module_files(imported_name.rpartition(".")[0])


def hash_engine_source() -> str:
    """Hash the code that all models share, as it is on disk."""
    paths = [path for module_name in _ENGINE_MODULES for path in list_module_files(module_name)]
    shared_paths = [path for path in paths if not _is_within(_get_module_name(path), _EXCLUDED_MODULES)]
    return hash_source_files(shared_paths, _resolve_support_import)


@cache
def get_environment() -> dict[str, str]:
    """Return the run key inputs that all models share: the engine's source hash and the library versions."""
    return {"source": hash_engine_source(), "torch": version("torch"), "recbole": version("recbole")}
