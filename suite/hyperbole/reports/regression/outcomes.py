"""The rules that give the change of one figure its outcome."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from hyperbole.protocols.metric_spec import Metric
from hyperbole.reports.regression.baseline import (
    VALUE_DECIMALS,
    BaselineEntry,
    BaselineKey,
)
from hyperbole.reports.regression.seed_noise import SeedChanges
from hyperbole.reports.statistics import MIN_SEEDS

DEFAULT_TOLERANCE = 0.02
"""Relative to the accepted value. `benchmarks/tolerance.py` measures the noise that it must exceed."""
SWAP_COUNT = 2
"""Rounding can swap two near-equal scores, so a value may also change by the effect of this many swaps."""
MAX_TOLERANCE = 0.2
"""The largest fraction of the accepted value that swaps may account for."""
MAX_PLAUSIBLE_NOISE = 0.5
"""With too few seeds to measure the noise, the report offers it as a cause of a relative change up to this size."""
_BASELINE_RESOLUTION = 10**-VALUE_DECIMALS


class Outcome(StrEnum):
    SAME = "same"
    SEED_NOISE = "seed noise"
    DROP = "drop"
    JUMP = "jump"
    NEW = "new"
    MISSING = "missing"
    FAILED = "failed"
    DATA_CHANGED = "data changed"
    PROTOCOL_CHANGED = "protocol changed"


@dataclass(frozen=True)
class Comparison:
    """The outcome for one metric value, or for one failed run."""

    key: BaselineKey
    outcome: Outcome
    passed: bool
    accepted_value: float | None = None
    current_value: float | None = None
    detail: str = ""
    detectable_change: float | None = None
    """The relative change of this figure that the check detects, given the tolerance and the seeds' noise."""


class EntryPair(NamedTuple):
    """The accepted and the current value of one figure for one seed."""

    key: BaselineKey
    accepted: BaselineEntry
    current: BaselineEntry
    allowance: float

    @property
    def is_comparable(self) -> bool:
        return (self.accepted.data, self.accepted.split) == (self.current.data, self.current.split)


def _compute_swap_effect(metric: Metric) -> float:
    """Return the largest change of `metric` for one query when two adjacent items swap.

    The largest change is between ranks 1 and 2, or between ranks K and K + 1.
    """
    match metric.kind:
        case "precision":
            return 1 / metric.k
        case "ndcg":
            return max(1 - 1 / math.log2(3), 1 / math.log2(metric.k + 1))
        case "mrr" | "map":
            return max(1 / 2, 1 / metric.k)
    return 1.0


def compute_allowance(metric: Metric, accepted_value: float, query_count: int) -> float:
    """Return the largest absolute change from `accepted_value` that passes by default."""
    swap_allowance = SWAP_COUNT * _compute_swap_effect(metric) / query_count + _BASELINE_RESOLUTION
    allowance = max(DEFAULT_TOLERANCE * accepted_value, swap_allowance)
    return min(allowance, MAX_TOLERANCE * accepted_value)


def get_allowance(key: BaselineKey, accepted: BaselineEntry, tolerance: float | None) -> float:
    """Return the largest absolute change that always passes. A `tolerance` of None selects `compute_allowance`."""
    if tolerance is None:
        return compute_allowance(Metric.from_text(key.metric), accepted.value, accepted.queries)
    return tolerance * accepted.value


def _compare_entries(pair: EntryPair, allow_gains: bool, lacks_seeds: bool) -> Comparison:
    """Compare one seed's values. `lacks_seeds` says that the model is random, with too few seeds for a test."""
    key, accepted, current, allowance = pair
    failure = Comparison(key, Outcome.DROP, passed=False, accepted_value=accepted.value, current_value=current.value)
    if accepted.data != current.data:
        return replace(failure, outcome=Outcome.DATA_CHANGED, detail="the figures do not compare")
    if accepted.split != current.split:
        return replace(failure, outcome=Outcome.PROTOCOL_CHANGED, detail="the split or the candidates differ")
    failure = replace(failure, detectable_change=allowance / accepted.value if accepted.value else None)
    distance = abs(current.value - accepted.value)
    if distance <= allowance:
        return replace(failure, outcome=Outcome.SAME, passed=True)
    is_gain = current.value > accepted.value
    if is_gain:
        failure = replace(failure, outcome=Outcome.JUMP, passed=allow_gains)
    if accepted.device != current.device:
        return replace(failure, detail=f"accepted on {accepted.device}, and run on {current.device}")
    if failure.passed:
        return failure
    if lacks_seeds and distance <= MAX_PLAUSIBLE_NOISE * accepted.value:
        return replace(failure, detail=f"it may be seed noise, and {MIN_SEEDS} seeds would tell")
    return replace(failure, detail="look for a leak, or pass --allow-gains" if is_gain else "")


def compare_seeds(pairs: Sequence[EntryPair], is_random: bool, allow_gains: bool) -> Iterator[Comparison]:
    """Compare the seeds of one figure. With `MIN_SEEDS` seeds of a random model, a change within its noise passes."""
    comparable_pairs = [pair for pair in pairs if pair.is_comparable]
    if not is_random or len(comparable_pairs) < MIN_SEEDS:
        yield from (_compare_entries(pair, allow_gains, lacks_seeds=is_random) for pair in pairs)
        return
    yield from (_compare_entries(pair, allow_gains, lacks_seeds=False) for pair in pairs if not pair.is_comparable)
    changes = SeedChanges(
        accepted_values=[pair.accepted.value for pair in comparable_pairs],
        current_values=[pair.current.value for pair in comparable_pairs],
        allowances=[pair.allowance for pair in comparable_pairs],
    )
    contrast = changes.contrast
    summary = f"the mean of {len(comparable_pairs)} seeds moved by {contrast.format_gain()} (p = {contrast.p:.2g})"
    accepted_mean = contrast.reference_mean
    detectable_change = changes.compute_detectable_change() / accepted_mean if accepted_mean else None
    for index, pair in enumerate(comparable_pairs):
        comparison = _compare_entries(pair, allow_gains, lacks_seeds=False)
        if changes.is_beyond_noise(index):
            is_explained = changes.has_mean_changed and contrast.is_significant
            cause = "" if is_explained else "far beyond the accepted seeds' spread"
            comparison = replace(comparison, detail="; ".join(filter(None, [cause, summary, comparison.detail])))
        elif comparison.outcome != Outcome.SAME:
            comparison = replace(comparison, outcome=Outcome.SEED_NOISE, passed=True, detail=summary)
        yield replace(comparison, detectable_change=detectable_change)
