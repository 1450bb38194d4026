"""Confidence intervals, and the test that compares two rows over both seeds and queries."""

__lazy_modules__ = ["scipy.optimize", "scipy.special"]

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from hyperbole.core.typing import Array

SIGNIFICANCE_LEVEL = 0.05
MIN_SEEDS = 3
MIN_P_VALUE = 1e-15
_ROUNDING_TOLERANCE = 1e-12


def compute_critical_value(degrees_of_freedom: float, alpha: float) -> float:
    """Return the quantile `1 - alpha / 2` of Student's t distribution."""
    return -float(stdtrit(degrees_of_freedom, alpha / 2))


class _Moments(NamedTuple):
    """The sufficient statistics of a matrix of shape [seed_count, query_count]."""

    seed_means: Array
    query_means: Array
    sum_of_squares: float

    def compute_residual_variance(self) -> float:
        """Return the variance that the seed-by-query interaction contributes to the mean of the matrix."""
        seed_count = len(self.seed_means)
        query_count = len(self.query_means)
        if seed_count < 2:
            return 0.0
        query_sum_of_squares = seed_count * (self.query_means @ self.query_means)
        seed_sum_of_squares = seed_count * query_count * self.seed_means.var()
        residual = self.sum_of_squares - query_sum_of_squares - seed_sum_of_squares
        return float(residual / ((seed_count - 1) * (query_count - 1)) / (seed_count * query_count))


@dataclass(frozen=True, eq=False)
class Sample:
    """The values of one metric for one model, over the seeds and queries."""

    values_by_seed: dict[int, float]
    split_hashes: frozenset[str]
    has_random_model: bool = True
    """Whether the model's scores depend on the seed."""
    has_random_split: bool = True
    """Whether the split depends on the seed."""
    query_values: Array | None = None
    """Float64 of shape [seed_count, query_count], ordered as `values_by_seed`. None if the seeds' queries differ."""
    queries_hash: str = ""
    """Identifies the columns of `query_values`. Two samples are compared by query only if their hashes are equal."""
    model: str | None = None
    """The model's name. Variants of one model share random numbers, so their seeds are paired."""

    @cached_property
    def mean(self) -> float:
        return float(np.mean(list(self.values_by_seed.values())))

    @property
    def seed_count(self) -> int:
        return len(self.values_by_seed)

    @property
    def is_deterministic(self) -> bool:
        """Whether every seed gives the same value."""
        return not self.has_random_model and not self.has_random_split

    @property
    def has_enough_seeds(self) -> bool:
        return self.is_deterministic or self.seed_count >= MIN_SEEDS

    @cached_property
    def variance(self) -> float:
        """The unbiased variance over the seeds. It requires two seeds."""
        return float(np.var(list(self.values_by_seed.values()), ddof=1))

    @property
    def margin(self) -> float | None:
        """The half-width of the 95% t interval."""
        return self.get_half_width(SIGNIFICANCE_LEVEL)

    def get_half_width(self, alpha: float, seed_count: int | None = None) -> float | None:
        """Return the half-width of the `1 - alpha` t interval of the mean. None for one seed, unless deterministic.

        Args:
            alpha: 0.10 gives the 90% interval.
            seed_count: Project the interval to this many seeds, with the present standard deviation.
        """
        if self.is_deterministic:
            return 0.0
        if self.seed_count < 2:
            return None
        count = seed_count or self.seed_count
        return compute_critical_value(count - 1, alpha) * math.sqrt(self.variance / count)

    def __str__(self) -> str:
        if self.is_deterministic or self.margin is None:
            return f"{self.mean:.4f}"
        return f"{self.mean:.4f} ± {self.margin:.4f}"

    @cached_property
    def _moments(self) -> _Moments:
        assert self.query_values is not None
        values = self.query_values[:1] if self.is_deterministic else self.query_values
        return _Moments(values.mean(axis=1), values.mean(axis=0), float(np.vdot(values, values)))

    def _select_seeds(self, seeds: Sequence[int]) -> "Sample":
        own_seeds = list(self.values_by_seed)
        if own_seeds == seeds:
            return self
        indices = [own_seeds.index(seed) for seed in seeds]
        query_values = None if self.query_values is None else self.query_values[indices]
        values_by_seed = {seed: self.values_by_seed[seed] for seed in seeds}
        return replace(self, values_by_seed=values_by_seed, query_values=query_values)

    def _scale_values(self, factor: float) -> "Sample":
        query_values = None if self.query_values is None else factor * self.query_values
        values_by_seed = {seed: factor * value for seed, value in self.values_by_seed.items()}
        return replace(self, values_by_seed=values_by_seed, query_values=query_values)


class SeedNoise(NamedTuple):
    """The variance between the seeds of one row, or of the paired differences of two."""

    variance: float
    seed_count: int


@dataclass(frozen=True)
class Contrast:
    """The mean difference `first - second` of two samples, with its two sources of noise.

    The half-width of its interval is `sqrt(t(seed_degrees_of_freedom)² seed_variance + t(query_count - 1)²
    query_variance)`. Each source keeps its own critical value: pooled degrees of freedom give too many false winners.
    """

    difference: float
    reference_mean: float
    """The mean of the second sample, after scaling, over the seeds that were compared."""
    seed_noises: tuple[SeedNoise, ...] = ()
    query_variance: float = 0.0
    """The variance of `difference` from the choice of queries."""
    query_count: int = 1

    @cached_property
    def seed_variance(self) -> float:
        """The variance of `difference` from training and splitting."""
        return sum(variance / count for variance, count in self.seed_noises)

    @cached_property
    def seed_degrees_of_freedom(self) -> float:
        """The Welch-Satterthwaite degrees of freedom of `seed_variance`, which must be positive."""
        shares = [(variance / count / self.seed_variance, count) for variance, count in self.seed_noises]
        return 1 / sum(share**2 / (count - 1) for share, count in shares)

    def get_half_width(self, alpha: float = SIGNIFICANCE_LEVEL) -> float:
        """Return the half-width of the `1 - alpha` interval of `difference`."""
        squared_width = 0.0
        if self.seed_variance > 0:
            squared_width += compute_critical_value(self.seed_degrees_of_freedom, alpha) ** 2 * self.seed_variance
        if self.query_variance > 0:
            squared_width += compute_critical_value(self.query_count - 1, alpha) ** 2 * self.query_variance
        return math.sqrt(squared_width)

    @cached_property
    def p(self) -> float:
        """The two-sided, uncorrected p-value: the `alpha` whose interval ends at zero."""
        distance = abs(self.difference)
        if distance <= self.get_half_width(1):
            return 1.0
        if self.seed_variance == 0 and self.query_variance == 0:
            return 0.0
        if distance >= self.get_half_width(MIN_P_VALUE):
            return MIN_P_VALUE
        exponent = brentq(lambda power: self.get_half_width(10**power) - distance, math.log10(MIN_P_VALUE), 0)
        return float(10**exponent)

    @property
    def is_significant(self) -> bool:
        return self.p < SIGNIFICANCE_LEVEL

    @property
    def gain(self) -> float | None:
        """`difference` relative to `reference_mean`. None if that is 0."""
        return self.difference / abs(self.reference_mean) if self.reference_mean else None

    @property
    def gain_margin(self) -> float | None:
        """The half-width of the 95% interval of `gain`."""
        return self.get_half_width() / abs(self.reference_mean) if self.reference_mean else None

    def format_gain(self) -> str:
        """Return the gain with its 95% interval, as `+4.2% ± 1.3%`. It is absolute if `reference_mean` is 0."""
        if self.gain is None:
            return f"{self.difference:+.4f} ± {self.get_half_width():.4f}"
        return f"{self.gain:+.1%} ± {self.gain_margin:.1%}"

    def project_to_seeds(self, seed_count: int) -> "Contrast":
        """Return the contrast that `seed_count` seeds would give if the difference and the variances stayed."""
        noises = tuple(SeedNoise(variance, max(count, seed_count)) for variance, count in self.seed_noises)
        return replace(self, seed_noises=noises)


def compare_samples(first: Sample, second: Sample, *, scale: float = 1.0, use_queries: bool = True) -> Contrast | None:
    """Test `first` against `scale * second`.

    The seeds are paired if they determine the split, or if both samples are of one model. Samples with fewer than
    `MIN_SEEDS` seeds in common are treated as independent.

    Args:
        first: The sample whose gain is measured.
        second: The reference.
        scale: A factor on every value of `second`, to test the size of a gain.
        use_queries: If false, or if the samples' queries differ, only the seeds' means are compared.

    Returns:
        None if a sample that depends on the seed has fewer than `MIN_SEEDS` seeds.
    """
    if not (first.has_enough_seeds and second.has_enough_seeds):
        return None
    if scale != 1:
        second = second._scale_values(scale)
    seeds = _find_paired_seeds(first, second)
    if seeds:
        first = first._select_seeds(seeds)
        second = second._select_seeds(seeds)
        differences = [first.values_by_seed[seed] - second.values_by_seed[seed] for seed in seeds]
        noises = [SeedNoise(float(np.var(differences, ddof=1)), len(seeds))]
    else:
        random_samples = [sample for sample in (first, second) if not sample.is_deterministic]
        noises = [SeedNoise(sample.variance, sample.seed_count) for sample in random_samples]
    is_tie = math.isclose(first.mean, second.mean, rel_tol=_ROUNDING_TOLERANCE)
    contrast = Contrast(0.0 if is_tie else first.mean - second.mean, second.mean, tuple(noises))
    query_count = _count_common_queries(first, second) if use_queries else 0
    if query_count < 2:
        return contrast
    query_variance = _estimate_query_variance(first, second, is_paired=bool(seeds))
    return replace(contrast, query_variance=query_variance, query_count=query_count)


def _find_paired_seeds(first: Sample, second: Sample) -> list[int]:
    """Return the seeds on which the samples are paired, or an empty list if they are independent."""
    if first.is_deterministic or second.is_deterministic:
        return []
    is_same_model = first.model is not None and first.model == second.model
    if not (is_same_model or first.has_random_split or second.has_random_split):
        return []
    seeds = sorted(first.values_by_seed.keys() & second.values_by_seed.keys())
    return seeds if len(seeds) >= MIN_SEEDS else []


def _count_common_queries(first: Sample, second: Sample) -> int:
    if first.query_values is None or second.query_values is None or first.queries_hash != second.queries_hash:
        return 0
    return int(first.query_values.shape[1])


def _estimate_query_variance(first: Sample, second: Sample, is_paired: bool) -> float:
    """Return the variance of the mean difference over the queries, less the part that the seeds' noise causes."""
    assert first.query_values is not None
    assert second.query_values is not None
    terms = [first._moments, second._moments]
    query_differences = terms[0].query_means - terms[1].query_means
    if is_paired:
        # |A - B|² = |A|² + |B|² - 2 A·B, which allocates no matrix for each pair of rows.
        inner_product = float(np.vdot(first.query_values, second.query_values))
        sum_of_squares = terms[0].sum_of_squares + terms[1].sum_of_squares - 2 * inner_product
        terms = [_Moments(terms[0].seed_means - terms[1].seed_means, query_differences, sum_of_squares)]
    residual_variance = sum(term.compute_residual_variance() for term in terms)
    return max(float(query_differences.var(ddof=1)) / len(query_differences) - residual_variance, 0.0)


def adjust_p_values(p_values: Sequence[float]) -> Array:
    """Return `p_values` with the Benjamini-Hochberg correction, in their original order."""
    # scipy.stats.false_discovery_control is equivalent, but scipy.stats takes a second to import.
    order = np.argsort(p_values)[::-1]
    scaled = np.asarray(p_values, dtype=float)[order] * len(p_values) / np.arange(len(p_values), 0, -1)
    return np.minimum.accumulate(scaled)[np.argsort(order)]


def compare_all_pairs(samples: Sequence[Sample]) -> dict[tuple[int, int], float]:
    """Return the corrected p-value of each testable pair, by the indices of its higher and its lower sample."""
    p_values = {}
    for first, second in combinations(range(len(samples)), 2):
        contrast = compare_samples(samples[first], samples[second])
        if contrast is not None:
            pair = (first, second) if contrast.difference >= 0 else (second, first)
            p_values[pair] = contrast.p
    return dict(zip(p_values, adjust_p_values(list(p_values.values())).tolist(), strict=True))
