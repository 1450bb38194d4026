"""Evaluation of a paper's claims against finished runs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from hyperbole.reports.claims.evidence import ClaimStudy, Evidence, MissingRows
from hyperbole.reports.claims.findings import Finding, StatementKind, combine_findings
from hyperbole.reports.claims.rules import (
    VALUE_TOLERANCE,
    Deviation,
    RivalTest,
    Verdict,
    compare_with_rival,
    judge_order,
    judge_value,
)
from hyperbole.reports.claims.schema import Claim, EvaluationContext, Paper, TrendCondition
from hyperbole.reports.comparison import ACTIVITY_GROUP_COUNT, Column, Row
from hyperbole.reports.statistics import Sample, compare_samples
from hyperbole.store.queries import Result


def evaluate_claims(
    paper: Paper,
    results: Iterable[Result],
    use_tuned_track: bool = False,
    studies: Mapping[str, ClaimStudy] | None = None,
) -> list[Finding]:
    """Evaluate every claim of `paper`, under each reading of its models. There is no correction across claims.

    Args:
        paper: A built-in paper is evaluated on the paper track only.
        results: The stored runs of any number of studies.
        use_tuned_track: Evaluate the claims on the tuned track instead.
        studies: Identifies stale runs. Its keys are values of `Paper.get_study_reference`.
    """
    evidence = Evidence(paper, list(results), studies or {}, use_tuned_track)
    findings = []
    for claim in paper.claims:
        if claim.not_checkable is not None:
            findings.append(Finding(claim, claim.text, verdict=Verdict.NOT_CHECKABLE, reason=claim.not_checkable))
            continue
        for labels, evaluate_statement in _iterate_statements(claim):
            readings = paper.list_readings(labels)
            reading_findings = {
                reading.name: evaluate_statement(replace(evidence, reading=reading)) for reading in readings
            }
            findings.append(combine_findings(reading_findings) if readings else evaluate_statement(evidence))
    return findings


def _iterate_statements(claim: Claim) -> Iterator[tuple[list[str], Callable[[Evidence], Finding]]]:
    """Yield the row labels of each statement of `claim`, and the function that evaluates it."""
    for context_index, context in enumerate(claim.iterate_contexts()):
        metric_index = context_index % len(claim.metrics or ())
        for label, values in claim.values.items():
            yield [label], partial(_evaluate_value, claim, context, label, values[metric_index])
        if claim.gain_is_larger is not None:
            yield claim.compared_labels, partial(_evaluate_trend, claim, context, claim.gain_is_larger)
        if claim.parameter_share is not None:
            yield claim.compared_labels, partial(_evaluate_parameter_share, claim, context, claim.parameter_share)
        if claim.has_order:
            rival_groups = [[rival] for rival in claim.beats] if claim.gain is None else [claim.beats]
            for rivals in rival_groups:
                labels = [str(claim.model), *rivals]
                yield labels, partial(_evaluate_order, claim, context, labels)


def _evaluate_value(
    claim: Claim, context: EvaluationContext, label: str, published_value: float, evidence: Evidence
) -> Finding:
    finding = Finding(claim, label, context, f"{published_value:.4f}", labels=[label], kind=StatementKind.VALUE)
    rows = evidence.find_rows(claim, context, [label])
    if isinstance(rows, MissingRows):
        return finding.mark_not_run(rows)
    (row,) = rows
    sample = row.samples[context.column]
    finding = replace(finding, measured=str(sample))
    unfinished_count = len(row.results) - len(row.records)
    if unfinished_count:
        return replace(finding, verdict=Verdict.INCONCLUSIVE, reason=f"{unfinished_count} of its seeds did not finish")
    finding = finding.apply_judgement(judge_value(published_value, sample))
    has_diagnostic = any(diagnostic.model == row.run.model for diagnostic in evidence.paper.diagnostics)
    if has_diagnostic and finding.deviation == Deviation.LOWER:
        return replace(finding, likely_cause=_diagnose_ties(row, context.column, published_value))
    return finding


def _diagnose_ties(row: Row, column: Column, published_value: float) -> str:
    """Describe the mean with every tie won, if it reaches the tolerance band of `published_value`."""
    mean = fmean(measurement.mean_with_ties_won for measurement in row.measurements[column])
    return f"winning every tie gives {mean:.4f}" if mean >= published_value * (1 - VALUE_TOLERANCE) else ""


def _evaluate_order(claim: Claim, context: EvaluationContext, labels: Sequence[str], evidence: Evidence) -> Finding:
    """Evaluate the statement that the first of `labels` beats the others."""
    model, *rivals = labels
    statement = f"{model} beats {rivals[0] if len(rivals) == 1 else 'the best of ' + ', '.join(rivals)}"
    published_gain = "" if claim.gain is None else f"{claim.gain:+.1%}"
    finding = Finding(claim, statement, context, published_gain, labels=labels, kind=StatementKind.ORDER)
    rows = evidence.find_rows(claim, context, labels)
    if isinstance(rows, MissingRows):
        return finding.mark_not_run(rows)
    samples = {label: row.samples[context.column] for label, row in zip(labels, rows, strict=True)}
    rivals.sort(key=lambda rival: -samples[rival].mean)
    tests = [compare_with_rival(samples[model], rival, samples[rival], claim.gain) for rival in rivals]
    judgement = judge_order(tests)
    # The published gain is over the best rival, and the reason may name another.
    shown_tests = [test for test in tests if test.rival in (rivals[0], judgement.rival)]
    descriptions = [_describe_rival(test, samples[model], samples[test.rival], len(tests) > 1) for test in shown_tests]
    measured = f"{samples[model]} against {' and '.join(descriptions)}"
    return replace(finding, measured=measured).apply_judgement(judgement)


def _describe_rival(test: RivalTest, sample: Sample, rival_sample: Sample, is_one_of_several: bool) -> str:
    """Return the rival's value and the gain over it. One of several rivals also gets its label and p-value."""
    if test.contrast is None:
        gain = f"{sample.mean / rival_sample.mean - 1:+.1%}" if rival_sample.mean else "undefined"
    elif is_one_of_several:
        gain = f"{test.contrast.format_gain()}, p = {test.contrast.p:.2g}"
    else:
        gain = test.contrast.format_gain()
    return f"{test.rival} {rival_sample} ({gain})" if is_one_of_several else f"{rival_sample} ({gain})"


def _evaluate_trend(
    claim: Claim, context: EvaluationContext, conditions: Sequence[TrendCondition], evidence: Evidence
) -> Finding:
    statement = claim.text or f"{claim.model}'s gain is larger"
    finding = Finding(claim, statement, context, labels=claim.compared_labels)
    first, second = (_compute_relative_gains(claim, context, condition, evidence) for condition in conditions)
    if isinstance(first, MissingRows):
        return finding.mark_not_run(first)
    if isinstance(second, MissingRows):
        return finding.mark_not_run(second)
    judgement = judge_order([RivalTest("the other gain", compare_samples(first, second))], allows_equivalence=False)
    measured = f"{_format_gains(first)} against {_format_gains(second)}"
    return replace(finding, measured=measured).apply_judgement(judgement)


def _format_gains(gains: Sample) -> str:
    return f"{gains.mean:+.1%}" if gains.margin is None else f"{gains.mean:+.1%} ± {gains.margin:.1%}"


def _compute_relative_gains(
    claim: Claim, context: EvaluationContext, condition: TrendCondition, evidence: Evidence
) -> Sample | MissingRows:
    """Return each seed's relative gain, under `condition`, over the rival with the highest mean."""
    rows = evidence.find_rows(claim, claim.get_trend_context(context, condition), claim.compared_labels)
    if isinstance(rows, MissingRows):
        return rows
    if condition.activity is None:
        samples = [row.samples[context.column] for row in rows]
    else:
        groups_by_row = [row.group_by_activity(context.column) for row in rows]
        if len(groups_by_row[0]) < ACTIVITY_GROUP_COUNT:
            reason = f"the users do not fall into {ACTIVITY_GROUP_COUNT} groups by activity"
            return MissingRows(reason, is_runnable=False)
        samples = [groups[condition.activity - 1].sample for groups in groups_by_row]
    model_sample, *rival_samples = samples
    best_rival = max(rival_samples, key=lambda sample: sample.mean)
    gains = {}
    for seed, value in model_sample.values_by_seed.items():
        rival_value = best_rival.values_by_seed.get(seed)
        if rival_value:
            gains[seed] = value / rival_value - 1
    return (
        Sample(gains, model_sample.split_hashes)
        if gains
        else MissingRows("the models have no seed in common", plain_labels=claim.compared_labels)
    )


def _evaluate_parameter_share(
    claim: Claim, context: EvaluationContext, published_share: float, evidence: Evidence
) -> Finding:
    statement = claim.text or f"{claim.model}'s share of parameters"
    finding = Finding(claim, statement, context, f"{published_share:.4f}", labels=claim.compared_labels)
    rows = evidence.find_rows(claim, context, claim.compared_labels)
    if isinstance(rows, MissingRows):
        return finding.mark_not_run(rows)
    model_count, rival_count, base_count = (row.records[0].parameters for row in rows)
    model_excess = model_count - base_count
    rival_excess = rival_count - base_count
    if rival_excess == 0:
        return replace(finding, verdict=Verdict.INCONCLUSIVE, reason=f"{claim.beats[0]} has no parameters of its own")
    sample = Sample({0: model_excess / rival_excess}, frozenset(), has_random_model=False, has_random_split=False)
    measured = f"{sample} ({model_excess:,} of {rival_excess:,})"
    return replace(finding, measured=measured).apply_judgement(judge_value(published_share, sample))
