"""A user's model class, and the local source files that it depends on."""

import ast
import atexit
import importlib.util
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from hyperbole.core.errors import InputError, make_unknown_name_error
from hyperbole.core.file_tracking import (
    FileReads,
    find_referenced_modules,
    get_hashes_since,
    is_edited_since_start,
    is_library_directory,
    list_local_modules,
    read_source,
    start_tracking,
)
from hyperbole.core.hashing import compute_fingerprint

_SINGLE_IMPORT_PACKAGES = {"hyperbole", "recbole", "torch"}
"""Packages that are never reimported, even from an editable install."""


@dataclass(frozen=True)
class _ImportedCode:
    """The user's code that this process imported last."""

    fingerprint: str
    root: Path
    preloaded_modules: dict[str, str]
    """The file of each local module that the caller had imported before. These stay in `sys.modules`."""
    reads: FileReads
    search_path: list[str]
    """`sys.path` before the import, which may itself extend it."""
    added_paths: set[str] = field(default_factory=set)

    def unload_modules(self) -> None:
        """Remove its modules from `sys.modules`, and its directories from `sys.path`."""
        read_files = {Path(path).absolute() for path in self.reads.hashes}
        modules = [name for name, file in list_local_modules().items() if Path(file) in read_files]
        _remove_packages(_get_packages(modules) - _get_packages(self.preloaded_modules))
        sys.path[:] = [entry for entry in sys.path if entry not in self.added_paths]


_imported_code: list[_ImportedCode] = []


def _get_packages(module_names: Iterable[str]) -> set[str]:
    return {name.partition(".")[0] for name in module_names}


def _remove_packages(packages: set[str]) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[name]


def _is_library(root: Path, module: str) -> bool:
    """Return whether `module` belongs to a package that must be imported once only."""
    return is_library_directory(root) or module.partition(".")[0] in _SINGLE_IMPORT_PACKAGES


def _find_module_files(root: Path, module: str) -> Iterator[Path]:
    """Yield the files under `root` that importing `module` would execute."""
    parts = module.split(".")
    for depth, part in enumerate(parts, 1):
        if not part:
            continue
        stem = root.joinpath(*parts[:depth])
        for path in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
            if path.is_file():
                yield path


def _find_imports(source: bytes, package: tuple[str, ...]) -> Iterator[str]:
    """Yield the absolute name of every module that `source`, a file in `package`, may import at any scope."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) - node.level + 1] if node.level else ()
            prefix = (*parent, node.module) if node.module else parent
            yield from (".".join([*prefix, alias.name]) for alias in node.names)


def _read_sources(root: Path, module: str) -> dict[str, bytes]:
    """Return the source of `module` and of its transitive imports under `root`, by sorted relative path."""
    sources: dict[str, bytes] = {}
    pending_paths = list(_find_module_files(root, module))
    while pending_paths:
        path = pending_paths.pop().relative_to(root)
        if path.as_posix() in sources:
            continue
        source = (root / path).read_bytes()
        sources[path.as_posix()] = source
        try:
            imported_names = list(_find_imports(source, path.parts[:-1]))
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{path} is not valid Python: {error}") from None
        for name in imported_names:
            # The root of an installed package also contains unrelated packages.
            if not _is_library(root, module) or name.partition(".")[0] == module.partition(".")[0]:
                pending_paths.extend(_find_module_files(root, name))
    return dict(sorted(sources.items()))


@dataclass(frozen=True)
class UserCode:
    """A reference to the class `name` in `module`, with its sources, so a worker runs the code in the run's key."""

    root: Path
    module: str
    name: str
    sources: dict[str, bytes]
    """The content of each source file, by path relative to `root`."""

    @classmethod
    def from_reference(cls, reference: str, base_directory: Path) -> "UserCode":
        """Locate a class and read its sources, without importing it.

        Args:
            reference: `file.py:Name` or `module:Name`.
            base_directory: The base of a relative path. It is searched for a module before the installed packages.

        Raises:
            InputError: `reference` is malformed, or a source file is missing or has a syntax error.
        """
        module, _, name = reference.rpartition(":")
        if not module or not name.isidentifier():
            raise InputError(f'class = {reference!r} must be "file.py:Name" or "module:Name".')
        if module.endswith(".py"):
            path = (base_directory / Path(module).expanduser()).resolve()
            if not path.is_file():
                raise InputError(f"there is no file {path}.")
            root = path.parent
            module = path.stem
        elif any(_find_module_files(base_directory, module)):
            root = base_directory
        else:
            root = _find_installed_root(module)
        return cls(root, module, name, _read_sources(root, module))

    @property
    def fingerprint(self) -> str:
        return compute_fingerprint(self.module, self.name, repr(self.sources))

    def load_class(self) -> Any:
        """Return the class. Its module is reimported if `sources` or a file that it has read have changed."""
        imported = self._prepare_import()
        try:
            with redirect_stdout(sys.stderr):
                module = _import_user_module(self.module)
        except Exception as error:
            raise InputError(f"importing {self.module} failed: {type(error).__name__}: {error}") from None
        finally:
            imported.added_paths.update(set(sys.path) - set(imported.search_path))
        if not hasattr(module, self.name):
            raise InputError(f"{self.module}: {make_unknown_name_error('class', self.name, vars(module))}")
        return getattr(module, self.name)

    def _has_sources_at(self, root: Path) -> bool:
        return all(
            (root / path).is_file() and (root / path).read_bytes() == text for path, text in self.sources.items()
        )

    def _find_library_root(self) -> Path | None:
        """Return this machine's root directory of an installed package, if its files equal `sources`."""
        if not _is_library(self.root, self.module):
            return None
        try:
            root = _find_installed_root(self.module)
        except InputError:
            return None
        return root if self._has_sources_at(root) else None

    def _prepare_import(self) -> _ImportedCode:
        """Prepare `sys.path` and `sys.modules` so that importing `module` runs `sources`."""
        code_hash = compute_fingerprint(str(self.root), repr(self.sources))
        if _imported_code:
            previous = _imported_code[-1]
            if previous.fingerprint == code_hash and not previous.reads.has_changed_files():
                return previous
            _imported_code.pop().unload_modules()
        search_path = list(sys.path)
        root = self._find_library_root()
        if root is None:
            root = self.root if self._has_sources_at(self.root) else self._write_sources()
            self._remove_source_packages()
            sys.path.insert(0, str(root))
            importlib.invalidate_caches()
        _imported_code.append(_ImportedCode(code_hash, root, list_local_modules(), start_tracking(), search_path))
        return _imported_code[-1]

    def _write_sources(self) -> Path:
        """Write `sources` to a temporary directory that lasts as long as the process."""
        root = Path(tempfile.mkdtemp(prefix="hyperbole-code-"))
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        for path, text in self.sources.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(text)
        return root

    def _remove_source_packages(self) -> None:
        """Remove from `sys.modules` the packages of `sources`, and the edited packages that they refer to."""
        packages = {Path(path).parts[0].removesuffix(".py") for path in self.sources}
        for name in packages:
            file = getattr(sys.modules.get(name), "__file__", None)
            is_foreign = file and (_is_library(self.root, name) or not Path(file).is_relative_to(self.root))
            if name in sys.stdlib_module_names or is_foreign:
                raise InputError(f"Python already has a module called {name!r}. Rename your file.")
        referenced = find_referenced_modules(self.sources.values(), list_local_modules())
        edited_packages = _get_packages(name for name, file in referenced.items() if is_edited_since_start(file))
        _remove_packages(packages | edited_packages - _SINGLE_IMPORT_PACKAGES)

    @contextmanager
    def track_files(self) -> Iterator[dict[str, str]]:
        """Yield a dictionary that, after the block, has the hash of each file that the model read beyond `sources`."""
        self.load_class()
        imported = _imported_code[-1]
        hashes: dict[str, str] = {}
        yield hashes
        sources = [*self.sources.values(), *map(read_source, list(imported.reads.hashes))]
        imported.reads.add_preloaded_modules(find_referenced_modules(sources, imported.preloaded_modules).values())
        source_paths = {str(imported.root / path) for path in self.sources}
        is_copy = imported.root != self.root
        for path, file_hash in get_hashes_since(imported.reads).items():
            if path not in source_paths and not (is_copy and Path(path).is_relative_to(imported.root)):
                hashes[path] = file_hash


def _import_user_module(name: str) -> ModuleType:
    """`file_tracking` recognises this function by name, and attributes the reads under it to the model."""
    return importlib.import_module(name)


def _find_installed_root(module: str) -> Path:
    """Return the directory that contains the top-level package of the installed `module`."""
    package = module.partition(".")[0]
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    location = None
    if spec is not None:
        location = (spec.submodule_search_locations or [spec.origin or ""])[0]
    if not location:
        raise InputError(f"there is no module {module!r} in the study's directory or in the installed packages.")
    return Path(location).parent
