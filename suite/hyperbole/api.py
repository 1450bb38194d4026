"""The Python API, with one function for each command. Each function imports its dependencies when it is called.

The examples assume `import hyperbole`, and a file ``log.csv`` with the columns ``user`` and ``item``.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hyperbole.execution.options import ExecutionOptions

if TYPE_CHECKING:
    import pandas as pd

    from hyperbole.commands.audit import AuditReport
    from hyperbole.execution.runner import JobRunner
    from hyperbole.reports.claims.report import Verification
    from hyperbole.reports.regression.comparison import CheckReport
    from hyperbole.reports.results import Results
    from hyperbole.studies.selection import Selection
    from hyperbole.tuning.report import TuningReport

type PathLike = str | Path
type StudyLike = PathLike | Mapping[str, object]
type DatasetLike = PathLike | dict[str, object] | pd.DataFrame
type Datasets = DatasetLike | Sequence[DatasetLike] | None
type Models = Sequence[str] | None
type Seeds = int | Sequence[int] | None


def _load_selection(
    study: StudyLike, datasets: Datasets, models: Models, seeds: Seeds, reading: str | None = None
) -> "Selection":
    from hyperbole.reports.claims.schema import load_reading
    from hyperbole.studies.schema import load_study
    from hyperbole.studies.selection import make_selection

    return make_selection(
        load_study(study), datasets, models, seeds, None if reading is None else load_reading(reading)
    )


def _open_job_runner(options: ExecutionOptions, show_progress: bool) -> AbstractContextManager["JobRunner"]:
    from hyperbole.execution.runner import JobRunner

    return JobRunner.open_executor(options.device, options.concurrency, options.scheduler_address, show_progress)


def _expand_path(path: PathLike) -> Path:
    return Path(path).expanduser()


def run(
    study: StudyLike,
    *,
    out: PathLike | None = None,
    device: str = "auto",
    seeds: Seeds = None,
    models: Models = None,
    datasets: Datasets = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    reading: str | None = None,
    top: int = 0,
    dry_run: bool = False,
    progress: bool = True,
) -> "Results":
    """Train and evaluate each model of a study, on each data set and with each seed.

    Args:
        study: The name of a built-in study, the path of a TOML file, or the same content as a dictionary.
        out: The output directory, where finished runs are stored and reused. With None, nothing is stored.
        device: ``auto``, ``cpu``, ``cuda`` for all GPUs, or ``cuda:N``.
        seeds: A count N for the seeds 0 to N-1, or a list of seeds. The default is the study's.
        models: Names of the form ``MODEL``, ``MODEL:variant``, or ``MODEL:`` for the model without its variants.
            The default is the study's models.
        datasets: Names (``DATASET`` or ``DATASET:protocol``), paths, DataFrames, or dictionaries as in a study
            file. The default is the study's data sets.
        jobs: The number of concurrent runs. The default is one for each core up to 8, or up to 16 for each GPU.
        scheduler: The address of a Dask scheduler whose workers execute the runs. It excludes `jobs`.
        reading: ``PAPER:NAME``, a reading in a built-in paper or a claims file. Only its model runs, with its
            settings, as the study ``STUDY-NAME``.
        top: If positive, also write each run's top lists of this length to ``out/rankings``, as TREC runs.
        dry_run: Validate the study and list its runs, without training.
        progress: Show progress bars if standard error is a terminal.

    Returns:
        The results. `frame` has one row for each metric value, `summary` has the means over the seeds, and
        `failures` lists the runs that failed, which raise no exception. `markdown()`, `latex()`, `show()` and
        `write(directory)` render the tables.

    Raises:
        InputError: The study, its data or an argument is invalid, or `out` is locked. This precedes any training.
        OSError: A write to `out` failed, or the scheduler disconnected. Finished runs remain stored.

    Example:
        >>> study = {"datasets": ["log.csv"], "metrics": ["ndcg@10"], "models": {"Popularity": {}, "RP3beta": {}}}
        >>> results = hyperbole.run(study, seeds=1)
        >>> results.frame[["model", "seed", "metric"]].values.tolist()
        [['Popularity', 0, 'ndcg@10'], ['RP3beta', 0, 'ndcg@10']]
    """
    selection = _load_selection(study, datasets, models, seeds, reading)
    from hyperbole.commands.run_cache import RunCacheStamp

    options = ExecutionOptions(device, jobs, scheduler)
    output_directory = None if out is None else _expand_path(out)
    stamp = None
    if output_directory is not None and not top and not dry_run:
        stamp = RunCacheStamp.from_selection(selection, options)
        cached_results = stamp.load_cached_results(output_directory)
        if cached_results is not None:
            return cached_results
    from hyperbole.commands.run import run_study

    with _open_job_runner(options, progress) as runner:
        return run_study(selection, output_directory, runner, top, stamp, dry_run)


def report(*directories: PathLike) -> "Results":
    """Read and combine stored runs.

    Args:
        *directories: Output directories of `run`, or their parents. A run that occurs in several counts once.

    Returns:
        The same type as `run` returns. `write(directory)` writes the tables, the plots and the leaderboard page.

    Raises:
        InputError: A directory contains no runs, or its index is unreadable.

    Example:
        >>> _ = hyperbole.run({"datasets": ["log.csv"], "models": {"Popularity": {}}}, out="results", seeds=1)
        >>> hyperbole.report("results").write("leaderboard")
    """
    from hyperbole.commands.report import load_results

    return load_results([_expand_path(directory) for directory in directories])


def verify(
    directory: PathLike,
    *other_directories: PathLike,
    papers: Sequence[PathLike] = (),
    run_missing: bool = False,
    device: str = "auto",
    jobs: int | None = None,
    scheduler: str | None = None,
) -> "Verification":
    """Evaluate the claims of papers against stored runs.

    Args:
        directory: An output directory of `run`, or the parent of several.
        *other_directories: Further directories to read.
        papers: Names of built-in papers, or paths of TOML files. The default is all built-in papers.
        run_missing: First execute the runs that the claims require, and store them in `directory`.
        device: As for `run`. It applies only with `run_missing`.
        jobs: As for `run`. It applies only with `run_missing`.
        scheduler: As for `run`. It applies only with `run_missing`.

    Returns:
        The verdicts. `all_reproduced` is true if every checkable claim is reproduced under every reading.
        `markdown()` and `show()` render them.

    Raises:
        InputError: A paper is unknown or invalid, or a directory contains no runs and `run_missing` is false.

    Example:
        >>> _ = hyperbole.run({"datasets": ["log.csv"], "models": {"Popularity": {}}}, out="results", seeds=1)
        >>> hyperbole.verify("results", papers=["dhcf"]).all_reproduced
        False
    """
    from hyperbole.commands.verify import verify_papers

    directories = [_expand_path(path) for path in (directory, *other_directories)]
    run_study = partial(run, device=device, jobs=jobs, scheduler=scheduler) if run_missing else None
    return verify_papers([str(paper) for paper in papers], directories, run_study)


def check(
    study: StudyLike,
    baseline: PathLike,
    *,
    accept: bool = False,
    tolerance: float | None = None,
    allow_gains: bool = False,
    out: PathLike | None = None,
    device: str = "auto",
    seeds: Seeds = None,
    models: Models = None,
    datasets: Datasets = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> "CheckReport":
    """Run a study without reusing stored runs, and compare its metric values with a baseline file.

    Args:
        study: As for `run`.
        baseline: The path of the file with the accepted values.
        accept: Write the new values to `baseline`, unless a run fails.
        tolerance: The permitted relative difference, from 0 to below 1. The default is 0.02, and up to 0.2 for a
            small value.
        allow_gains: Pass a value that exceeds its baseline by more than the tolerance.
        out: The directory for ``check.xml`` (JUnit) and ``check.md``. With None, they are not written.
        device: As for `run`.
        seeds: As for `run`. The baseline's other seeds are neither compared nor changed.
        models: As for `run`, and likewise.
        datasets: As for `run`, and likewise.
        jobs: As for `run`.
        scheduler: As for `run`.
        progress: As for `run`.

    Returns:
        The comparison. `passed` is false after a regression, which raises no exception. `markdown()` and `show()`
        render it.

    Raises:
        InputError: The study, the baseline file or an argument is invalid, or `out` is locked.

    Example:
        >>> study = {"datasets": ["log.csv"], "seeds": 1, "models": {"Popularity": {}}}
        >>> _ = hyperbole.check(study, "baseline.csv", accept=True)
        >>> hyperbole.check(study, "baseline.csv").passed
        True
    """
    from hyperbole.commands.check import check_study, report_errors

    output_directory = None if out is None else _expand_path(out)
    with report_errors(study, output_directory):
        selection = _load_selection(study, datasets, models, seeds)
        baseline_path = _expand_path(baseline)
        with _open_job_runner(ExecutionOptions(device, jobs, scheduler), progress) as runner:
            return check_study(selection, baseline_path, accept, tolerance, allow_gains, output_directory, runner)


def tune(
    study: StudyLike,
    out: PathLike,
    *,
    trials: int = 20,
    device: str = "auto",
    seeds: Seeds = None,
    models: Models = None,
    datasets: Datasets = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> "TuningReport":
    """Search each model's settings on validation rows, and write a study file with the best ones.

    Args:
        study: As for `run`. The search maximises its first metric, on the ranking that `select_on` names.
        out: The directory for ``tuned.toml``, ``trials.csv`` and the trials' runs, which a later call reuses.
        trials: The number of trials for each model and data set. The incumbents count towards it, and always run.
        device: As for `run`.
        seeds: As for `run`.
        models: As for `run`.
        datasets: As for `run`.
        jobs: As for `run`.
        scheduler: As for `run`.
        progress: As for `run`.

    Returns:
        The report. `study` is the input for `run`: the path of ``tuned.toml``, or a dictionary if the study has a
        DataFrame or a class. `frame` has one row for each trial, and `failed` is true if a search failed.
        `markdown()` and `show()` render it.

    Raises:
        InputError: The study, a search space or an argument is invalid, or `out` is locked.

    Example:
        >>> tuning = hyperbole.tune({"datasets": ["log.csv"], "models": {"RP3beta": {}}}, "search", trials=2)
        >>> tuning.study.name, len(tuning.frame)
        ('tuned.toml', 2)
    """
    selection = _load_selection(study, datasets, models, seeds)
    from hyperbole.commands.tune import tune_study

    with _open_job_runner(ExecutionOptions(device, jobs, scheduler), progress) as runner:
        return tune_study(selection, trials, _expand_path(out), runner)


def audit(study: StudyLike, *, datasets: Datasets = None) -> "AuditReport":
    """Check the split of each data set, for the study's first seed, for leakage and other defects.

    Args:
        study: As for `run`.
        datasets: As for `run`.

    Returns:
        The findings. `frame` has one row for each check, and `serious` is true if any finding is serious.
        `markdown()` and `show()` render them.

    Raises:
        InputError: The study or its data is invalid.

    Example:
        >>> hyperbole.audit({"datasets": ["log.csv"]}).serious
        False
    """
    selection = _load_selection(study, datasets, models=None, seeds=None)
    from hyperbole.commands.audit import AuditReport

    return AuditReport(selection)


def split(
    study: StudyLike, out: PathLike, *, blind: bool = False, seeds: Seeds = None, datasets: Datasets = None
) -> list[Path]:
    """Export a study's splits, so that another system can rank them.

    Args:
        study: As for `run`.
        out: The directory that receives one subdirectory for each data set and seed.
        blind: Omit the test rows, for a public leaderboard. The split must be drawn from a secret.
        seeds: As for `run`.
        datasets: As for `run`.

    Returns:
        The paths of the subdirectories.

    Raises:
        InputError: The study or its data is invalid, a file that hyperbole did not write would be overwritten, or a
            `blind` export would reveal test rows.

    Example:
        >>> directories = hyperbole.split({"datasets": ["log.csv"]}, "splits", seeds=2)
        >>> [(directory / "train.csv").exists() for directory in directories]
        [True, True]
    """
    from hyperbole.commands.split import write_splits

    selection = _load_selection(study, datasets, models=None, seeds=seeds)
    return write_splits(selection, _expand_path(out), blind)


def check_model(model: str | type, *, personal: bool = True, device: str = "cpu", **settings: object) -> None:
    """Test on synthetic data that a model learns, scores consistently, is reproducible and ignores test rows.

    Args:
        model: A model class, a reference of the form ``file.py:Name``, or the name of a built-in model.
        personal: False for a model that, like Popularity, gives every user the same ranking.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.
        **settings: Model and training settings, as in the model's table of a study file.

    Raises:
        AssertionError: The model violates the contract. The message names the violation.
        InputError: `model` cannot be loaded, a setting is invalid, or `device` is unavailable.

    Example:
        >>> hyperbole.check_model("Popularity", personal=False)
    """
    from hyperbole.commands import check_model
    from hyperbole.engine.devices import choose_devices

    check_model.check_model(model, settings, personal, choose_devices(device)[0])


def repair_recbole() -> None:
    """Patch RecBole's `Config`, `Dataset`, models and `Trainer`, for the whole process, to work on current libraries.

    Call it before using those classes directly. The other functions of hyperbole do not require it, and a second
    call has no effect.

    Example:
        >>> hyperbole.repair_recbole()
        >>> from recbole.config import Config
        >>> Config(model="BPR", dataset="ml-100k")["embedding_size"]
        64
    """
    from hyperbole.recbole_adapter import patches

    patches.repair_recbole()
