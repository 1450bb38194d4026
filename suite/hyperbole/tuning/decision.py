"""The choice of a trial and an epoch, from the validation values of each query."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hyperbole.core.typing import Array

FINALIST_COUNT = 3
"""The number of sampled trials that are confirmed beside the incumbents."""
_REQUIRED_LEAD = 1.0
"""The number of standard errors by which the winner must lead the best incumbent."""
_ELIMINATION_LEAD = 3.0
"""The number of standard errors by which an epoch must trail its trial's best epoch to be left out of later folds."""

FoldValues = list[Array]
"""For each target, the metric value of each validation query of one fold."""
Curve = dict[int, FoldValues]
"""The values of one fit, by epoch in ascending order. A model without training has only the epoch 0."""


def _compute_standard_error(values_by_target: Sequence[Array]) -> float:
    """Return the standard error of the mean of the targets' means. It is infinite if a target has one query."""
    variances = [values.var(ddof=1) / len(values) if len(values) > 1 else math.inf for values in values_by_target]
    return math.sqrt(sum(variances)) / len(variances)


@dataclass(frozen=True, eq=False)
class Estimate:
    """The validation values of one trial at one epoch."""

    trial_index: int
    epoch: int
    folds: list[FoldValues]

    @property
    def mean(self) -> float:
        """The mean over the folds and the targets."""
        return float(np.mean([[values.mean() for values in fold] for fold in self.folds]))

    @property
    def standard_error(self) -> float:
        return _compute_standard_error(self._concatenate_folds())

    def _concatenate_folds(self) -> list[Array]:
        return [np.concatenate(target_folds) for target_folds in zip(*self.folds, strict=True)]

    def has_lead_over(self, other: "Estimate", standard_error_count: float) -> bool:
        """Return whether the mean paired difference from `other` exceeds `standard_error_count` standard errors."""
        pairs = zip(self._concatenate_folds(), other._concatenate_folds(), strict=True)
        differences = [values - other_values for values, other_values in pairs]
        lead = float(np.mean([values.mean() for values in differences]))
        return lead > standard_error_count * _compute_standard_error(differences)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A trial with its curve on each fold so far. Each curve's epochs are a prefix of the previous curve's."""

    trial_index: int
    is_incumbent: bool
    curves: list[Curve]

    def list_estimates(self) -> list[Estimate]:
        """Return an estimate for each epoch that every fold has."""
        return [Estimate(self.trial_index, epoch, [curve[epoch] for curve in self.curves]) for epoch in self.curves[-1]]

    def find_best_estimate(self) -> Estimate:
        """Return the estimate with the highest mean. A tie selects the later epoch, nearer the configured count."""
        return max(reversed(self.list_estimates()), key=lambda estimate: estimate.mean)

    def compute_epoch_limit(self) -> int:
        """Return the last epoch that the best epoch has not eliminated, which is where the next fold stops."""
        best = self.find_best_estimate()
        estimates = self.list_estimates()
        return max(estimate.epoch for estimate in estimates if not best.has_lead_over(estimate, _ELIMINATION_LEAD))


@dataclass(frozen=True)
class Decision:
    """The outcome of a search."""

    chosen: Estimate
    incumbent: Estimate | None
    """The best incumbent, or None if every incumbent failed."""


def _rank_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Sort by the best epoch's mean, in descending order. The sort is stable."""
    return sorted(candidates, key=lambda candidate: -candidate.find_best_estimate().mean)


def select_finalists(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the incumbents, and the best `FINALIST_COUNT` of the other `candidates`."""
    sampled_candidates = [candidate for candidate in candidates if not candidate.is_incumbent]
    best_candidates = _rank_candidates(sampled_candidates)[:FINALIST_COUNT]
    return [candidate for candidate in candidates if candidate.is_incumbent or candidate in best_candidates]


def choose_estimate(finalists: Sequence[Candidate]) -> Decision:
    """Choose the best incumbent, unless the best of `finalists` leads it by `_REQUIRED_LEAD` standard errors."""
    ranking = _rank_candidates(finalists)
    winner = ranking[0].find_best_estimate()
    incumbents = [candidate for candidate in ranking if candidate.is_incumbent]
    if not incumbents:
        return Decision(winner, None)
    incumbent = incumbents[0].find_best_estimate()
    return Decision(winner if winner.has_lead_over(incumbent, _REQUIRED_LEAD) else incumbent, incumbent)
