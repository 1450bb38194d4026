"""A finished trial, and the conversion of its stored record to validation curves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hyperbole.core.typing import Array
from hyperbole.engine.training.loop import list_trial_epochs
from hyperbole.store.queries import Result
from hyperbole.store.records import Record
from hyperbole.studies.schema import Table
from hyperbole.tuning.decision import Candidate, Curve, Estimate


def read_curve(result: Result) -> Curve:
    """Return the values of a finished `run_trial`, at the epochs that all of its fits reached."""
    assert result.record is not None
    values_by_target: dict[str, list[Array]] = {}
    for summary, (metric_values, _) in zip(result.record.summaries, result.per_query, strict=True):
        # Records store float32. Rounding a new result likewise makes a resumed search equal an uninterrupted one.
        values = metric_values[0].astype(np.float32).astype(np.float64)
        values_by_target.setdefault(summary.target, []).append(values)
    last_epoch = min(len(fit.loss) for fit in result.record.fits.values())
    return {
        epoch: [target_values[index] for target_values in values_by_target.values()]
        for index, epoch in enumerate(list_trial_epochs(last_epoch))
    }


@dataclass(eq=False)
class Trial:
    """One configuration of a search, with its results so far."""

    index: int
    settings: Table
    """The overrides of the study's settings."""
    incumbent_name: str
    """`study`, `defaults` or `start N`. Empty for sampled settings."""
    result: Result
    """The result on the first fold."""
    confirmed: Estimate | None = None
    """The best epoch over all folds, if the trial is a finalist."""
    confirmation_error: str | None = None

    @property
    def record(self) -> Record:
        assert self.result.record is not None
        return self.result.record

    @property
    def error(self) -> str | None:
        """The error of a fit on any fold."""
        return self.record.error or self.confirmation_error

    @property
    def pruned(self) -> bool:
        return any(fit.pruned for fit in self.record.fits.values())

    @property
    def objective(self) -> float:
        """The best epoch's value on the first fold, or 0 if that fit failed."""
        return self.build_candidate().find_best_estimate().mean if self.result.finished else 0.0

    def build_candidate(self) -> Candidate:
        """Return the trial as a candidate with the first fold's curve."""
        return Candidate(self.index, bool(self.incumbent_name), [read_curve(self.result)])


def compute_pruning_thresholds(records: Sequence[Record]) -> dict[str, list[float]]:
    """Return, for each fit and epoch, the median over `records` of the best validation value so far."""
    thresholds = {}
    fit_names = dict.fromkeys(name for record in records for name in record.fits)
    for name in fit_names:
        fits = [record.fits[name] for record in records if name in record.fits]
        curves = pd.DataFrame([pd.Series(fit.validation, dtype=float) for fit in fits])
        running_maxima = curves.fillna(0).cummax(axis=1)
        thresholds[name] = running_maxima.median().tolist()
    return thresholds
