"""Rebuild the files in `reports/` and the README's table from the committed run records, without training."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

import hyperbole
from hyperbole.reports.claims.findings import count_verdicts
from hyperbole.reports.claims.schema import list_builtin_papers, load_papers
from hyperbole.reports.comparison import Column, Row, Table
from hyperbole.reports.rendering.html import render_page
from hyperbole.reports.rendering.table import DisplayTable
from hyperbole.reports.results import LEADERBOARD_FILE, Results
from hyperbole.store.output_directory import OutputDirectory
from hyperbole.store.run_store import RunStore
from hyperbole.studies.schema import list_builtin_studies, load_study

REPORTS_DIRECTORY = Path("reports")
LEADERBOARD_STUDIES = ("sparse", "leave-one-out", "groups", "sequential", "cross-domain")
TUNED_STUDY_TITLES = {
    "tuned-sparse": "ML-100K with 10%",
    "tuned-citeulike": "CiteULike with 10%",
    "tuned-leave-one-out": "ML-100K, last row",
    "tuned-groups": "Mafengwo",
    "tuned-sequential": "Amazon Music",
    "tuned-cross-domain": "Douban",
}
GENERATED_BLOCK_PATTERN = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.S)


class Leaderboard(NamedTuple):
    tables: list[Table]
    display_tables: list[DisplayTable]
    footer: list[str]


class PublishedStudy(NamedTuple):
    base_name: str
    """The built-in study, which a reading's study is derived from."""
    description: str
    command: str


def _has_records(name: str) -> bool:
    return (REPORTS_DIRECTORY / name / "runs.json").exists()


@cache
def list_studies() -> dict[str, PublishedStudy]:
    """Return each built-in study by directory name, followed by those of its readings that have records."""
    papers = load_papers([])
    studies = {}
    for name in list_builtin_studies():
        description = load_study(name).content.description
        studies[name] = PublishedStudy(name, description, f"nox -s {name}")
        for paper in papers:
            for reading in paper.readings:
                reading_name = reading.format_study_name(name)
                if not _has_records(reading_name):
                    continue
                reference = paper.get_reading_reference(reading)
                command = f"hyperbole run {name} --reading {reference} --out reports/{reading_name}"
                reading_description = f"{reading.model}'s rows of `{name}` under the reading `{reading.name}`"
                studies[reading_name] = PublishedStudy(name, reading_description, command)
    return studies


def load_published_results() -> dict[str, Results]:
    """Return the results of each study that has committed records."""
    return {name: hyperbole.report(REPORTS_DIRECTORY / name) for name in list_studies() if _has_records(name)}


def _render_table(rows: Sequence[Sequence[object]], header: Sequence[str]) -> str:
    return tabulate(rows, header, "github", disable_numparse=True) + "\n"


def _describe_seed_counts(results: Results) -> tuple[list[str], list[str]]:
    """Return the data sets with finished runs, each with its seed count, and the data sets without any."""
    seed_counts: dict[str, set[int]] = defaultdict(set)
    for table in results.tables:
        seed_counts[f"{table.run.dataset} ({table.run.protocol})"].update(len(row.records) for row in table.rows)
    finished_datasets = []
    missing_datasets = []
    for dataset, counts in seed_counts.items():
        if max(counts) == 0:
            missing_datasets.append(dataset)
        else:
            suffix = ", in part" if len(counts) > 1 else ""
            finished_datasets.append(f"{dataset}: {max(counts)}{suffix}")
    return finished_datasets, missing_datasets


def _render_coverage_table(studies: dict[str, Results]) -> str:
    rows = []
    for name, study in list_studies().items():
        command = f"`{study.command}`"
        if name in studies:
            finished_datasets, missing_datasets = _describe_seed_counts(studies[name])
            link = f"[{name}]({name}/README.md)"
            rows.append([link, "<br>".join(finished_datasets), "<br>".join(missing_datasets), command])
        else:
            rows.append([name, "", "all", command])
    return _render_table(rows, ["study", "seeds", "not run", "command"])


def _render_study_readme(name: str, results: Results) -> str:
    """Return the README of a study's directory: its command, seeds, environments and main plots."""
    finished_datasets, missing_datasets = _describe_seed_counts(results)
    study = list_studies()[name]
    items = [f"Command: `{study.command}`.", f"Seeds: {'; '.join(finished_datasets)}."]
    if missing_datasets:
        items.append(f"Not run: {', '.join(missing_datasets)}.")
    items += results.environments
    blocks = [f"# {name}", f"{study.description}. The figures are in the [tables](tables.md)."]
    blocks.append("\n".join(f"- {item}" for item in items))
    for table_number, table in enumerate(results.tables, 1):
        plot_paths = []
        for kind in ("models", "ablation"):
            plot_paths += sorted((REPORTS_DIRECTORY / name).glob(f"plots/{table_number}-*-{kind}*"))
        if plot_paths:
            blocks.append(f"## {table.title}")
            blocks.append("\n".join(f"![{path.stem}](plots/{path.name})" for path in plot_paths))
    return "\n\n".join(blocks) + "\n"


def _find_best_rows(table: Table, column: Column) -> tuple[Row, Row]:
    """Return the best model under test and the best baseline in `column`."""
    ranked_rows = table.rank_rows(column)
    model = next(row for row in ranked_rows if not row.run.baseline)
    baseline = next(row for row in ranked_rows if row.run.baseline)
    return model, baseline


def _describe_gain(table: Table, column: Column) -> tuple[str, str]:
    """Return the gain over the best baseline with its interval, and the outcome with the corrected p-value."""
    model, baseline = _find_best_rows(table, column)
    comparison = table.compare_rows(column, model, baseline)
    if comparison is None:
        return "", "too few seeds"
    outcome = "not significant"
    if table.is_significant_win(column, model, baseline):
        outcome = "wins"
    elif table.is_significant_win(column, baseline, model):
        outcome = "loses"
    return comparison.contrast.format_gain(), f"{outcome} (p = {comparison.corrected_p:.2g})"


def _describe_sampled_ranking(table: Table, metric: str) -> str:
    """Return the comparison with the best baseline among sampled candidates, if the protocol has them."""
    column = Column("sampled", metric)
    if column not in table.columns:
        return ""
    values = [f"{row.label} {row.samples[column].mean:.4f}" for row in _find_best_rows(table, column)]
    gain, outcome = _describe_gain(table, column)
    return f"{', '.join(values)}<br>{gain}, {outcome}"


def _build_headline_row(study_name: str, table: Table) -> list[str]:
    """Compare the best model under test with the best baseline in the study's first metric, over all items."""
    column = Column("all", table.columns[0].metric)
    model, baseline = _find_best_rows(table, column)
    popularity = next(row for row in table.rows if row.run.model == "Popularity")
    target_suffix = f", {model.target}" if len(table.run.targets) > 1 else ""
    return [
        f"[{TUNED_STUDY_TITLES[study_name]}{target_suffix}](reports/{study_name}/tables.md)",
        column.metric,
        f"{popularity.samples[column].mean:.4f}",
        f"{baseline.label} {baseline.samples[column]}",
        f"{model.label} {model.samples[column]}",
        *_describe_gain(table, column),
        _describe_sampled_ranking(table, column.metric),
    ]


def _render_headline_table(studies: dict[str, Results]) -> str:
    rows = [_build_headline_row(name, table) for name in TUNED_STUDY_TITLES for table in studies[name].tables]
    header = ["data", "metric (all items)", "Popularity", "best baseline", "model under test", "gain", "outcome"]
    return _render_table(rows, [*header, "with sampled candidates"])


def _render_verdict_counts(counts_by_paper: dict[str, dict[str, int]]) -> str:
    """Return one row for each paper, and one column for each verdict that occurs."""
    all_counts = counts_by_paper.values()
    verdicts = [verdict for verdict in count_verdicts([]) if any(counts[verdict] for counts in all_counts)]
    rows = []
    for paper, counts in counts_by_paper.items():
        rows.append([f"[{paper}](verdicts/{paper}.md)", *(counts[verdict] for verdict in verdicts)])
    return _render_table(rows, ["paper", *verdicts])


def render_markdown_pages(studies: dict[str, Results]) -> dict[Path, str]:
    """Return the text of each study's README, each verdict page, and the pages with generated blocks."""
    pages = {}
    for name, results in studies.items():
        pages[REPORTS_DIRECTORY / name / "README.md"] = _render_study_readme(name, results)

    counts_by_paper = {}
    for paper in list_builtin_papers():
        verification = hyperbole.verify(REPORTS_DIRECTORY, papers=[paper])
        findings = verification.findings[0].findings
        claim_studies = {finding.claim.study for finding in findings}
        study_names = [name for name in studies if list_studies()[name].base_name in claim_studies]
        study_links = [f"[{name}](../{name}/README.md)" for name in study_names]
        provenance = f"Made by `hyperbole verify reports --paper {paper}`."
        if study_links:
            provenance += f" Seeds, hardware and versions: {', '.join(study_links)}."
        pages[REPORTS_DIRECTORY / "verdicts" / f"{paper}.md"] = f"{verification.markdown()}\n{provenance}\n"
        counts_by_paper[paper] = count_verdicts(findings)

    blocks = {
        "coverage": _render_coverage_table(studies),
        "verdicts": _render_verdict_counts(counts_by_paper),
        "headline": _render_headline_table(studies),
    }
    for path in (Path("README.md"), REPORTS_DIRECTORY / "README.md"):
        text = path.read_text("utf-8")
        pages[path] = GENERATED_BLOCK_PATTERN.sub(lambda match: match[1] + blocks[match[2]] + match[3], text)
    return pages


def build_leaderboard(studies: dict[str, Results]) -> Leaderboard:
    """Concatenate the tables that have finished runs. Each table keeps the significance tests of its own study."""
    tables = []
    display_tables = []
    footer_lines = []
    for name in (*TUNED_STUDY_TITLES, *LEADERBOARD_STUDIES):
        results = studies[name]
        footer_lines += results.footer
        for table, display_table in zip(results.tables, results.display_tables, strict=True):
            if any(row.records for row in table.rows):
                tables.append(table)
                display_tables.append(display_table)
    footer_lines.append("Made by nox -s reports. reports/README.md has each study's command.")
    return Leaderboard(tables, display_tables, list(dict.fromkeys(footer_lines)))


def _remove_superseded_runs(store: RunStore) -> None:
    """Delete the records that no table shows. The repository's history keeps them."""
    index = store.read_index()
    indexed_keys = {run.key for run in index.runs}
    for record_path in store.path.glob("runs/*.npz"):
        if record_path.stem not in indexed_keys:
            record_path.unlink()
    if index.superseded:
        store.write_index(index.model_copy(update={"superseded": []}))


def main() -> None:
    studies = load_published_results()
    for name, results in studies.items():
        store = RunStore(REPORTS_DIRECTORY / name)
        results.write(store)
        store.write_files({}, remove=[LEADERBOARD_FILE])  # Only the combined leaderboard's page is committed.
        _remove_superseded_runs(store)
    leaderboard_files = render_page(LEADERBOARD_FILE, "hyperbole", *build_leaderboard(studies))
    OutputDirectory(REPORTS_DIRECTORY / "leaderboard").write_files(
        {LEADERBOARD_FILE: leaderboard_files[LEADERBOARD_FILE]}
    )
    for path, text in render_markdown_pages(studies).items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
