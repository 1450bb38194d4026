"""Whether the change of one figure over several seeds is more than the seeds' noise."""

import math
from dataclasses import dataclass
from functools import cached_property

from hyperbole.reports.statistics import SIGNIFICANCE_LEVEL, Contrast, Sample, compare_samples, compute_critical_value

MAX_MEAN_DEVIATIONS = 5
"""A change of the mean by more standard deviations of the accepted seeds than this is never noise."""
MAX_SEED_DEVIATIONS = 10
"""The same bound for one seed. A single diverged seed widens the paired test's interval, so that test misses it."""
DETECTION_POWER = 0.8


@dataclass(frozen=True)
class SeedChanges:
    """One figure of one model, before and after a change. Each list has one value for each of at least three seeds."""

    accepted_values: list[float]
    current_values: list[float]
    allowances: list[float]
    """The largest absolute change that is within the tolerance."""

    @cached_property
    def _accepted_sample(self) -> Sample:
        return Sample(dict(enumerate(self.accepted_values)), frozenset())

    @cached_property
    def contrast(self) -> Contrast:
        """The paired test of the current values against the accepted ones. A baseline has no values by query."""
        contrast = compare_samples(Sample(dict(enumerate(self.current_values)), frozenset()), self._accepted_sample)
        assert contrast is not None
        return contrast

    @property
    def _deviation(self) -> float:
        return math.sqrt(self._accepted_sample.variance)

    @property
    def _mean_allowance(self) -> float:
        return sum(self.allowances) / len(self.allowances)

    @property
    def has_mean_changed(self) -> bool:
        distance = abs(self.contrast.difference)
        if distance <= self._mean_allowance:
            return False
        return self.contrast.is_significant or distance > MAX_MEAN_DEVIATIONS * self._deviation

    def is_beyond_noise(self, index: int) -> bool:
        """Return whether the seed at `index` is past its allowance, and is an outlier or follows a changed mean."""
        change = self.current_values[index] - self.accepted_values[index]
        if abs(change) <= self.allowances[index]:
            return False
        if abs(change) > MAX_SEED_DEVIATIONS * self._deviation:
            return True
        return self.has_mean_changed and change * self.contrast.difference > 0

    def compute_detectable_change(self) -> float:
        """Return the absolute change of the mean that is detected with `DETECTION_POWER`.

        It assumes the worst case, in which the change also redraws each seed's noise.
        """
        seed_count = len(self.accepted_values)
        standard_error = self._deviation * math.sqrt(2 / seed_count)
        critical_value = compute_critical_value(seed_count - 1, SIGNIFICANCE_LEVEL)
        power_quantile = compute_critical_value(seed_count - 1, 2 * (1 - DETECTION_POWER))
        return max(critical_value * standard_error, self._mean_allowance) + power_quantile * standard_error
