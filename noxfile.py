# /// script
# dependencies = ["nox>=2026.12.24", "uv>=0.14.1"]
# ///
"""Every task of the project. `nox --list` shows them, and arguments after `--` are passed on."""

import shutil
from pathlib import Path

import nox
from uv import find_uv_bin

nox.options.sessions = ["lint", "types", "tests"]
BUILTIN = Path("suite/hyperbole/studies/builtin")
STUDIES, SEARCHES = (sorted(path.stem for path in each.glob("*.toml")) for each in (BUILTIN, Path("reports/searches")))


def run_command(session: nox.Session, *arguments: str) -> None:
    """Run a command in the project's environment, `.venv`, which uv first brings in line with `uv.lock`."""
    session.run(find_uv_bin(), "run", "--frozen", "--no-active", *arguments, stderr=None, log=False)


def run_module(session: nox.Session, *arguments: str) -> None:
    run_command(session, "python", "-m", *arguments)


@nox.session(python=False)
def tests(session: nox.Session) -> None:
    """Run the tests."""
    run_module(session, "pytest", *session.posargs)


@nox.session(python=False)
def lint(session: nox.Session) -> None:
    """Check the style of all code, the import contracts, and that `uv.lock` matches `pyproject.toml`."""
    session.run(find_uv_bin(), "lock", "--check")
    run_module(session, "ruff", "check", ".")
    run_module(session, "ruff", "format", "--check", ".")
    run_command(session, "lint-imports", "--no-cache")


@nox.session(python=False)
def types(session: nox.Session) -> None:
    """Check the types of the source."""
    run_module(session, "mypy")


@nox.session(python=False)
def check(session: nox.Session) -> None:
    """Guard the accepted results in baselines/. With `-- --accept`, accept new ones."""
    for study in sorted(Path("baselines").glob("*.toml")):
        flags = ["--baseline", str(study.with_suffix(".csv")), "--device", "cpu", *session.posargs]
        run_module(session, "hyperbole", "check", str(study), *flags)


@nox.session(python=False)
def bench(session: nox.Session) -> None:
    """Time our engine beside stock RecBole. `-- --help` lists the other benchmarks."""
    run_module(session, "benchmarks", *session.posargs)


@nox.session(python=False)
def gpu(session: nox.Session) -> None:
    """Run the CUDA tests and the benchmark on a GPU. It fails without one."""
    run_module(session, "pytest", "-m", "cuda", "--require-cuda", "-n", "12")
    run_module(
        session, "benchmarks", "general", "study", "large", "ours", "parity", "--device", "cuda", *session.posargs
    )


@nox.session(venv_backend="uv")
@nox.parametrize(
    "python, pins",
    [("3.12", ["torch==2.11.*", "recbole==1.2.1"]), ("3.15", ["recbole==1.2.0"])],
    ids=["cuda-image", "pip"],
)
def versions(session: nox.Session, pins: list[str]) -> None:
    """Test an installed wheel on the Python and torch of common CUDA images, and on the RecBole that pip resolves."""
    session.install("--requirements", "pyproject.toml", "--group", "test", "pip", *pins)
    session.run("python", "-m", "pip", "install", "--quiet", "--no-deps", "--ignore-requires-python", ".")
    session.run("pytest", *session.posargs)


@nox.session(python=False)
def reports(session: nox.Session) -> None:
    """Rebuild the tables, plots, verdicts and page from the records. `-- --train FLAGS` first runs every study."""
    for name in STUDIES if session.posargs[:1] == ["--train"] else ():
        run_module(session, "hyperbole", "run", name, "--out", f"reports/{name}", *session.posargs[1:])
    run_module(session, "reports.publish")


@nox.session(python=False)
@nox.parametrize("name", SEARCHES, ids=SEARCHES)
def search(session: nox.Session, name: str) -> None:
    """Tune every model, and ship the chosen settings as a built-in study."""
    given, out = Path("reports", "searches", f"{name}.toml"), Path("results", "searches", name)
    run_module(session, "hyperbole", "tune", str(given), "--out", str(out), *session.posargs)
    shutil.copy(out / "trials.csv", given.with_suffix(".csv"))
    shutil.copy(out / "tuned.toml", BUILTIN / f"tuned-{name}.toml")


def add_study(name: str) -> None:
    def study(session: nox.Session) -> None:
        run_module(session, "hyperbole", "run", name, "--out", f"reports/{name}", *session.posargs)

    study.__doc__ = f"Run the {name} study, and write its tables under reports/."
    nox.session(study, name=name, python=False)


for name in STUDIES:
    add_study(name)
