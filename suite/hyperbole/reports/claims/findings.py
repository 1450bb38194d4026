"""`Finding`, the verdict on one statement, and its combination across readings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from hyperbole.reports.claims.evidence import MissingRows
from hyperbole.reports.claims.rules import Deviation, Judgement, Verdict, combine_verdicts
from hyperbole.reports.claims.schema import Claim, EvaluationContext


class StatementKind(Enum):
    VALUE = auto()
    ORDER = auto()
    OTHER = auto()


@dataclass(frozen=True, eq=False)
class Finding:
    """The verdict on one statement of a claim in one context: one row of a verdict table."""

    claim: Claim
    statement: str
    context: EvaluationContext | None = None
    published: str = ""
    measured: str = ""
    verdict: Verdict = Verdict.NOT_RUN
    reason: str = ""
    labels: Sequence[str] = ()
    """The labels of the table rows that it requires."""
    kind: StatementKind = StatementKind.OTHER
    deviation: Deviation | None = None
    likely_cause: str = ""
    """The value under a flaw of the paper's evaluation, if that closes the gap. It never affects `verdict`."""
    missing_rows: MissingRows | None = None
    reading_findings: Mapping[str, "Finding"] = field(default_factory=dict)
    """The finding under each reading of its models, by name. The other fields combine them."""

    @property
    def verdict_text(self) -> str:
        """The verdict with its deviation: `not reproduced (higher)`."""
        return format_verdict(self.verdict, self.deviation)

    @property
    def component_findings(self) -> list["Finding"]:
        """The finding under each reading, or this finding if no reading applies."""
        return list(self.reading_findings.values()) or [self]

    @property
    def missing_readings(self) -> list[str]:
        """The readings that `verdict` leaves out because they have not run. Empty if no reading has run."""
        if self.verdict == Verdict.NOT_RUN:
            return []
        return [name for name, finding in self.reading_findings.items() if finding.verdict == Verdict.NOT_RUN]

    def apply_judgement(self, judgement: Judgement) -> "Finding":
        return replace(self, verdict=judgement.verdict, reason=judgement.reason, deviation=judgement.deviation)

    def mark_not_run(self, missing_rows: MissingRows) -> "Finding":
        return replace(self, reason=missing_rows.reason, missing_rows=missing_rows)


def format_verdict(verdict: Verdict, deviation: Deviation | None) -> str:
    return f"{verdict} ({deviation})" if deviation else str(verdict)


def format_by_reading(texts: Mapping[str, str]) -> str:
    """Return `a, b: text; c: other text` for the non-empty `texts`, which are keyed by the reading's name."""
    names_by_text = defaultdict(list)
    for name, text in texts.items():
        if text:
            names_by_text[text].append(name)
    return "; ".join(f"{', '.join(names)}: {text}" for text, names in names_by_text.items())


def combine_findings(reading_findings: Mapping[str, Finding]) -> Finding:
    """Return the finding across readings, from the findings of one statement under each."""
    findings = list(reading_findings.values())
    deviations = {finding.deviation for finding in findings if finding.verdict != Verdict.NOT_RUN}
    return replace(
        findings[0],
        measured=format_by_reading({name: finding.measured for name, finding in reading_findings.items()}),
        verdict=combine_verdicts([finding.verdict for finding in findings]),
        reason=format_by_reading({name: finding.reason for name, finding in reading_findings.items()}),
        deviation=deviations.pop() if len(deviations) == 1 else None,
        likely_cause=format_by_reading({name: finding.likely_cause for name, finding in reading_findings.items()}),
        missing_rows=None,
        reading_findings=reading_findings,
    )


def describe_readings(finding: Finding) -> str:
    """Return the verdict under each reading that has run, or an empty string if they are all the same."""
    components = finding.reading_findings.items()
    verdict_texts = {name: item.verdict_text for name, item in components if name not in finding.missing_readings}
    return format_by_reading(verdict_texts) if len(set(verdict_texts.values())) > 1 else ""


def count_verdicts(findings: Iterable[Finding]) -> dict[str, int]:
    """Return the count of every possible `Finding.verdict_text`, including zeros, in the order of `Verdict`."""
    counts = Counter(finding.verdict_text for finding in findings)
    verdict_texts = []
    for verdict in Verdict:
        deviations = [None, *Deviation] if verdict == Verdict.NOT_REPRODUCED else [None]
        verdict_texts += [format_verdict(verdict, deviation) for deviation in deviations]
    return {text: counts[text] for text in verdict_texts}
