"""The `verify` command: evaluate the claims of papers, optionally after executing their missing runs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hyperbole.core.errors import InputError
from hyperbole.reports.claims.report import Verification, get_study_directory
from hyperbole.reports.claims.rules import Verdict
from hyperbole.reports.claims.schema import EvaluationContext, Paper, Reading, load_papers
from hyperbole.store.queries import Result, read_directories
from hyperbole.store.records import Run
from hyperbole.studies.claim_study import StudyState
from hyperbole.studies.schema import Study
from hyperbole.studies.selection import make_selection


def _read_results(directories: Sequence[Path], allow_empty: bool) -> list[Result]:
    """Read each output directory separately, so that a run that two studies share counts for both."""
    results = []
    for directory in directories:
        study_directories = [index_path.parent for index_path in sorted(directory.glob("*/runs.json"))]
        if not study_directories or (directory / "runs.json").exists():
            study_directories.insert(0, directory)
        for study_directory in study_directories:
            results += read_directories([study_directory], allow_empty)
    return results


def _load_studies(papers: Sequence[Paper], results: Sequence[Result], may_download: bool) -> dict[str, StudyState]:
    """Return the state of each study that a claim names, by its built-in name or path."""
    studies = {}
    for paper in papers:
        for claim in paper.claims:
            reference = paper.get_study_reference(claim)
            if reference and reference not in studies:
                studies[reference] = StudyState(reference, results, may_download)
    return studies


def _hash_model_source(study: Study, run: Run) -> str:
    """Return the `model_source` that `run` would have if it were planned now."""
    from hyperbole.planning.planner import Planner  # It imports torch, which evaluating claims does not need.

    selection = make_selection(study, models=[f"{run.model}:{run.variant}"])
    variant = next(selection.models[run.model].expand_variants(run.dataset))
    return Planner(selection, "cpu").hash_model_source(run.model, variant)


class _RequiredRow(NamedTuple):
    paper: Paper
    state: StudyState
    context: EvaluationContext
    label: str

    def list_readings(self) -> list[Reading]:
        """Return the readings that can change this row."""
        readings = self.paper.list_readings([self.label])
        return [reading for reading in readings if self.state.depends_on_reading(self.label, reading)]


class _RunRequest(NamedTuple):
    """The arguments of `hyperbole.run` for one row."""

    study: str
    reading: str | None
    output_directory: Path
    dataset: str
    model: str


def _require_runnable_claims(verification: Verification, studies: Mapping[str, StudyState]) -> None:
    """Raise `InputError` if a claim has no runs, and its study cannot produce them."""
    for paper, findings, _ in verification.findings:
        for claim_number, claim in enumerate(paper.claims, 1):
            reference = paper.get_study_reference(claim)
            is_missing = any(finding.claim is claim and finding.verdict == Verdict.NOT_RUN for finding in findings)
            if reference is None or not is_missing:
                continue
            for context, label in claim.list_required_rows():
                mismatch = studies[reference].find_mismatch(context, label)
                if mismatch:
                    raise InputError(f"{paper.name}, claim {claim_number}: {mismatch} Correct the claim or the study.")


def _iterate_required_rows(papers: Sequence[Paper], studies: Mapping[str, StudyState]) -> Iterator[_RequiredRow]:
    """Yield each row that a claim reads, and that its study can produce."""
    for paper in papers:
        for claim in paper.claims:
            state = studies.get(paper.get_study_reference(claim) or "")
            for context, label in claim.list_required_rows():
                if state is not None and state.find_mismatch(context, label) is None:
                    yield _RequiredRow(paper, state, context, label)


def _make_request(row: _RequiredRow, reading: Reading | None, output_directory: Path) -> _RunRequest:
    return _RunRequest(
        study=row.state.reference,
        reading=None if reading is None else row.paper.get_reading_reference(reading),
        output_directory=get_study_directory(output_directory, row.state.reference, reading),
        dataset=row.state.get_dataset_flag(row.context),
        model=row.state.get_model_flags()[row.label],
    )


def _plan_plain_runs(row: _RequiredRow, output_directory: Path) -> Iterator[_RunRequest]:
    """Yield the run of the study's own row, unless it is finished, or the study of its first reading has the row."""
    readings = row.list_readings()
    if readings and row.state.get_reading_state(readings[0]).serves_reading(row.context, row.label, readings[0]):
        return
    if row.state.needs_run(row.context, row.label, _hash_model_source):
        yield _make_request(row, None, output_directory)


def _plan_reading_runs(row: _RequiredRow, output_directory: Path) -> Iterator[_RunRequest]:
    """Yield the run of each unfinished reading that the study's own row does not serve."""
    for reading in row.list_readings():
        if row.state.serves_reading(row.context, row.label, reading):
            continue
        if row.state.get_reading_state(reading).needs_run(row.context, row.label, _hash_model_source):
            yield _make_request(row, reading, output_directory)


def _execute_requests(requests: Sequence[_RunRequest], run_study: Callable[..., object]) -> None:
    """Call `run_study` once for each study, reading and data set."""
    models_by_request = defaultdict(list)
    for request in dict.fromkeys(requests):
        models_by_request[request._replace(model="")].append(request.model)
    for request, models in models_by_request.items():
        directory = request.output_directory
        run_study(request.study, reading=request.reading, out=directory, datasets=[request.dataset], models=models)


def _require_distinct_names(papers: Sequence[Paper]) -> None:
    """Reject two studies or readings with one name, whose runs would replace each other in one output directory."""
    owners: dict[Path, tuple[object, str]] = {}
    for paper in papers:
        for claim in paper.claims:
            reference = paper.get_study_reference(claim)
            if reference is None:
                continue
            for reading in (None, *paper.list_readings(claim.labels)):
                identity = (Path(reference).resolve(), reading and (reading.model, reading.settings))
                name = reference if reading is None else f"{reference} under {paper.get_reading_reference(reading)}"
                directory = get_study_directory(Path(), reference, reading)
                first_identity, first_name = owners.setdefault(directory, (identity, name))
                if first_identity != identity:
                    raise InputError(f"the studies {first_name} and {name} have the same name. Rename one of them.")


def verify_papers(
    paper_names: Sequence[str], directories: Sequence[Path], run_study: Callable[..., object] | None
) -> Verification:
    """Evaluate the claims of papers against stored runs.

    Args:
        paper_names: Built-in names or paths of claims files. Empty for all built-in papers.
        directories: Output directories, or their parents. Missing runs are written under the first one.
        run_study: `hyperbole.run`, to execute the missing runs, or None to train nothing.

    Raises:
        InputError: A claims file is invalid, or `run_study` is set and a study cannot produce a claim's rows.
    """
    papers = load_papers(list(paper_names))
    output_directory = directories[0]
    may_train = run_study is not None
    results = _read_results(directories, allow_empty=may_train)
    studies = _load_studies(papers, results, may_download=may_train)
    verification = Verification(papers, results, output_directory, studies)
    if run_study is None:
        return verification

    _require_distinct_names(papers)
    _require_runnable_claims(verification, studies)
    # The records of the plain rows show which reading they serve, so the readings are planned after they have run.
    for plan_runs in (_plan_plain_runs, _plan_reading_runs):
        rows = _iterate_required_rows(papers, studies)
        requests = [request for row in rows for request in plan_runs(row, output_directory)]
        if requests:
            _execute_requests(requests, run_study)
            results = _read_results(directories, allow_empty=True)
            studies = _load_studies(papers, results, may_download=True)
    return Verification(papers, results, output_directory, studies)
