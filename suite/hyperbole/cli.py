"""The command line. It imports neither pandas nor torch, so that `--help` and `--version` are fast."""

import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import hyperbole
from hyperbole.core.errors import InputError

EXIT_FAILURE = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130

logger = logging.getLogger("hyperbole")
app = typer.Typer(
    help="Compare recommender models: leaderboards, regression checks and paper verification.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyArgument = Annotated[str, typer.Argument(metavar="STUDY", help="A built-in name or a TOML file.")]
DirectoriesArgument = Annotated[
    list[Path], typer.Argument(metavar="OUT...", help="Output directories of `run`, or their parent.")
]
OutputOption = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="The output directory. [default: results/STUDY]")
]
DeviceOption = Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]", help="The device to train on.")]
SeedsOption = Annotated[int | None, typer.Option(metavar="N", help="Run the seeds 0 to N-1.")]
ModelsOption = Annotated[str | None, typer.Option(metavar="A,B", help="These models, instead of the study's.")]
DatasetsOption = Annotated[str | None, typer.Option(metavar="A,B", help="These catalogue names or files.")]
JobsOption = Annotated[
    int | None, typer.Option(metavar="N", help="Concurrent runs. [default: one per core, up to 8; 16 per GPU]")
]
SchedulerOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]


def _split_names(option_value: str | None) -> list[str] | None:
    """Split at commas, except those in a swept variant's name, as in ``DHCF:user_orders=[1,2], item_orders=[1]``."""
    if option_value is None:
        return None
    names = re.split(r",(?![^\[]*\])(?! \w+=)", option_value)
    return [name.strip() for name in names if name.strip()]


def _get_default_output_directory(study: str, reading: str | None = None) -> Path:
    if reading is None:
        return Path("results") / Path(study).stem
    from hyperbole.reports.claims.schema import load_reading

    return Path("results") / load_reading(reading).format_study_name(Path(study).stem)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"hyperbole {version('hyperbole')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


@contextmanager
def _handle_interrupt() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        logger.error("Interrupted. Finished runs and checkpoints are stored. Repeat the command to resume.")
        raise typer.Exit(EXIT_INTERRUPTED) from None


@app.command()
def run(
    study: StudyArgument,
    output_directory: OutputOption = None,
    device: DeviceOption = "auto",
    seeds: SeedsOption = None,
    models: ModelsOption = None,
    datasets: DatasetsOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
    reading: Annotated[
        str | None, typer.Option(metavar="PAPER:NAME", help="Run one model under a paper's reading, as STUDY-NAME.")
    ] = None,
    top: Annotated[
        int, typer.Option(metavar="N", help="Also write each run's top N as a TREC run.", show_default=False)
    ] = 0,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Validate the study and list its runs, without training.")
    ] = False,
) -> None:
    """Run a study and print its comparison tables."""
    with _handle_interrupt():
        results = hyperbole.run(
            study,
            out=output_directory or _get_default_output_directory(study, reading),
            device=device,
            jobs=jobs,
            scheduler=scheduler,
            reading=reading,
            top=top,
            dry_run=dry_run,
            seeds=seeds,
            models=_split_names(models),
            datasets=_split_names(datasets),
        )
    results.show()
    raise typer.Exit(EXIT_FAILURE if results.failures else 0)


@app.command()
def report(
    directories: DirectoriesArgument,
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", metavar="DIR", help="[default: OUT, or leaderboard/ in the first of several]"),
    ] = None,
) -> None:
    """Build a leaderboard with plots from output directories."""
    from hyperbole.commands.report import get_default_report_directory

    results = hyperbole.report(*directories)
    output_directory = output_directory or get_default_report_directory(directories)
    results.write(output_directory)
    results.show()
    logger.info("The page is %s, with the tables and plots beside it.", output_directory / "leaderboard.html")


@app.command()
def compare(
    directories: DirectoriesArgument,
    model: Annotated[str, typer.Option(metavar="M", help="A model's name, or a row's label in the tables.")],
) -> None:
    """Compare one model with every other row: the gain, its interval and p."""
    from hyperbole.commands.compare import ComparisonReport

    ComparisonReport(hyperbole.report(*directories), model).show()


@app.command()
def verify(
    directories: DirectoriesArgument,
    paper: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A built-in paper or a TOML file. [default: all]")
    ] = None,
    run_missing: Annotated[
        bool, typer.Option("--run", help="First execute the missing runs, into the first OUT.")
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 1 unless every checkable claim is reproduced under every reading.")
    ] = False,
    device: DeviceOption = "auto",
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Evaluate a paper's claims against stored runs."""
    papers = _split_names(",".join(paper or [])) or []
    with _handle_interrupt():
        verification = hyperbole.verify(
            *directories, papers=papers, run_missing=run_missing, device=device, jobs=jobs, scheduler=scheduler
        )
    verification.show()
    fails_strict_mode = strict and not verification.all_reproduced
    has_failed_runs = run_missing and verification.missing_runs
    raise typer.Exit(EXIT_FAILURE if fails_strict_mode or has_failed_runs else 0)


@app.command()
def check(
    study: StudyArgument,
    baseline: Annotated[Path, typer.Option(metavar="FILE", help="The accepted results.")],
    accept: Annotated[bool, typer.Option("--accept", help="Write the baseline from this run.")] = False,
    tolerance: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Relative. [default: 0.02, up to 0.2 for a small value]")
    ] = None,
    allow_gains: Annotated[bool, typer.Option("--allow-gains", help="Pass gains above the tolerance.")] = False,
    output_directory: OutputOption = None,
    device: DeviceOption = "auto",
    seeds: SeedsOption = None,
    models: ModelsOption = None,
    datasets: DatasetsOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Rerun a study, and fail if its metrics differ from a baseline."""
    check_report = hyperbole.check(
        study,
        baseline,
        accept=accept,
        tolerance=tolerance,
        allow_gains=allow_gains,
        out=output_directory or _get_default_output_directory(study),
        device=device,
        jobs=jobs,
        scheduler=scheduler,
        seeds=seeds,
        models=_split_names(models),
        datasets=_split_names(datasets),
    )
    check_report.show()
    raise typer.Exit(0 if check_report.passed else EXIT_FAILURE)


@app.command()
def tune(
    study: StudyArgument,
    trials: Annotated[int, typer.Option(metavar="N", help="For each model and data set.")] = 20,
    output_directory: OutputOption = None,
    device: DeviceOption = "auto",
    seeds: SeedsOption = None,
    models: ModelsOption = None,
    datasets: DatasetsOption = None,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Tune each model with the same number of Optuna trials."""
    with _handle_interrupt():
        tuning = hyperbole.tune(
            study,
            output_directory or _get_default_output_directory(study),
            trials=trials,
            device=device,
            jobs=jobs,
            scheduler=scheduler,
            seeds=seeds,
            models=_split_names(models),
            datasets=_split_names(datasets),
        )
    tuning.show()
    raise typer.Exit(EXIT_FAILURE if tuning.failed else 0)


@app.command()
def audit(
    study: StudyArgument,
    datasets: DatasetsOption = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 if a finding is serious.")] = False,
) -> None:
    """Check the splits for leakage and other defects."""
    findings = hyperbole.audit(study, datasets=_split_names(datasets))
    findings.show()
    raise typer.Exit(EXIT_FAILURE if strict and findings.serious else 0)


@app.command()
def split(
    study: StudyArgument,
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="The output directory.")] = Path(
        "splits"
    ),
    blind: Annotated[bool, typer.Option("--blind", help="Omit the test rows, for a public leaderboard.")] = False,
    seeds: SeedsOption = None,
    datasets: DatasetsOption = None,
) -> None:
    """Export the splits, for another system to rank."""
    directories = hyperbole.split(study, output_directory, blind=blind, seeds=seeds, datasets=_split_names(datasets))
    for directory in directories:
        typer.echo(directory)


@app.command(name="list")
def list_builtins() -> None:
    """List the built-in studies, models, data sets and papers."""
    from hyperbole.commands.list import format_listing

    sys.stdout.write(format_listing())


def main() -> None:
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.DEBUG if os.environ.get("HYPERBOLE_DEBUG") else logging.INFO)
    logger.propagate = False
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="hyperbole")
    except InputError as error:
        logger.error("error: %s", error)
        sys.exit(EXIT_BAD_INPUT)
    except (OSError, MemoryError) as error:
        logger.error("error: %s", str(error) or "out of memory")
        sys.exit(EXIT_FAILURE)
