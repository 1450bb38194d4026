"""The sentences that open a paper's report: its headline claims, and the counts of all verdicts."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from hyperbole.reports.claims.findings import Finding, StatementKind, count_verdicts, describe_readings
from hyperbole.reports.claims.rules import EQUIVALENCE_MARGIN, Verdict

_PREDICATES = {
    Verdict.EQUIVALENT: f"is absent (equivalent within {EQUIVALENCE_MARGIN:.0%})",
    Verdict.DEPENDS_ON_READING: "depends on the reading",
    Verdict.NOT_RUN: "has not been run",
}


def _join_words(words: Sequence[str]) -> str:
    *leading_words, last_word = words
    return f"{', '.join(leading_words)} and {last_word}" if leading_words else last_word


def _format_subject(finding: Finding) -> str:
    """Return the start of the finding's sentence. Findings of one claim with equal subjects share a sentence."""
    context = finding.context
    if context is None:
        return f'"{finding.statement}"'
    dataset = context.dataset if context.target == "user" else f"{context.dataset} ({context.target})"
    metric = context.metric if context.candidates == "all" else f"{context.candidates} {context.metric}"
    if finding.kind == StatementKind.VALUE:
        value = "value" if context.candidates == "all" else "sampled value"
        return f"On {dataset}, the published {value} of {finding.statement}"
    if finding.kind == StatementKind.ORDER:
        lead = f"gain of {finding.published}" if finding.published else "lead"
        return f"On {dataset}, the {lead} of {finding.claim.model} in {metric}"
    return f'On {dataset}, "{finding.statement}" in {metric}'


def _format_clause(findings: Sequence[Finding]) -> str:
    """Return the predicate for findings that have one subject and one verdict."""
    first = findings[0]
    clause = _PREDICATES.get(first.verdict, f"is {first.verdict_text}")
    if first.kind == StatementKind.VALUE:
        clause += f" for {_join_words([finding.context.metric for finding in findings if finding.context])}"
    elif first.kind == StatementKind.ORDER:
        clause += f" against {_join_words([label for finding in findings for label in finding.labels[1:]])}"
    readings = describe_readings(first)
    return f"{clause} ({readings})" if readings else clause


def _format_conclusion(subject: str, findings: Sequence[Finding]) -> str:
    findings_by_verdict = defaultdict(list)
    for finding in findings:
        findings_by_verdict[finding.verdict_text, describe_readings(finding)].append(finding)
    sentences = [f"{subject} {', and '.join(map(_format_clause, findings_by_verdict.values()))}."]
    example = next((finding for finding in findings if finding.likely_cause), findings[0])
    if example.measured and example.kind == StatementKind.VALUE and example.context is not None:
        metric = example.context.metric
        sentences.append(f"Its published {metric} is {example.published}, and ours is {_format_values(example)}.")
    elif example.measured and len(findings) == 1:
        sentences.append(f"We measure {_format_values(example)}.")
    if example.likely_cause:
        sentences.append(f"Likely cause: {example.likely_cause}.")
    missing_readings = list(dict.fromkeys(name for finding in findings for name in finding.missing_readings))
    if missing_readings:
        sentences.append(f"Runs are missing under {_join_words(missing_readings)}.")
    return " ".join(sentences)


def _format_values(finding: Finding) -> str:
    components = finding.reading_findings.items()
    values = [f"{component.measured} under {name}" for name, component in components if component.measured]
    return _join_words(values) if values else finding.measured


def list_conclusions(findings: Sequence[Finding]) -> list[str]:
    """Return one paragraph for each data set and target of each headline claim."""
    groups = defaultdict(list)
    for finding in findings:
        if finding.claim.headline:
            groups[id(finding.claim), _format_subject(finding)].append(finding)
    return [_format_conclusion(subject, members) for (_, subject), members in groups.items()]


def format_verdict_counts(findings: Sequence[Finding]) -> str:
    """Return the count of each verdict, and of the judged claims that each reading has not run for."""
    summary = ", ".join(f"{count} {text}" for text, count in count_verdicts(findings).items() if count)
    sentences = [f"{len(findings)} claims: {summary}."]
    missing_counts = Counter(name for finding in findings for name in finding.missing_readings)
    for name, count in missing_counts.items():
        sentences.append(f"The reading {name} has not run for {count} of those with a verdict.")
    return " ".join(sentences)
