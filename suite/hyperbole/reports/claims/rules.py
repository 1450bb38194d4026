"""The rules that turn samples and contrasts into verdicts."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

from hyperbole.reports.statistics import MIN_SEEDS, SIGNIFICANCE_LEVEL, Contrast, Sample, compare_samples

VALUE_TOLERANCE = 0.05
"""A published value is reproduced if the whole 90% interval is within this relative distance of it."""
EQUIVALENCE_MARGIN = 0.02
"""Two rows are equivalent if the whole 90% interval of their difference is within this share of the rival's mean."""
PROJECTED_SEED_COUNTS = (5, 10, 20, 40)
_BAND_ALPHA = 2 * SIGNIFICANCE_LEVEL
"""Two one-sided tests at 5% correspond to the 90% interval."""
_TOO_FEW_SEEDS_REASON = f"fewer than {MIN_SEEDS} seeds"


class Verdict(StrEnum):
    REPRODUCED = "reproduced"
    NOT_REPRODUCED = "not reproduced"
    EQUIVALENT = "equivalent"
    DEPENDS_ON_READING = "depends on reading"
    INCONCLUSIVE = "inconclusive"
    NOT_CHECKABLE = "not checkable"
    NOT_RUN = "not run"


class Deviation(StrEnum):
    """How a value or a gain that is not reproduced differs from the published one."""

    HIGHER = "higher"
    LOWER = "lower"
    SMALLER_GAIN = "smaller gain"


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    deviation: Deviation | None = None
    rival: str | None = None
    """The label of the rival whose p-value is in `reason`."""


@dataclass(frozen=True)
class RivalTest:
    """The tests of a model against one rival. A contrast is None if one of the rows has too few seeds."""

    rival: str
    contrast: Contrast | None
    gain_contrast: Contrast | None = None
    """Against the lowest value that reproduces the published gain over this rival."""

    def project_to_seeds(self, seed_count: int) -> "RivalTest":
        contrasts = [self.contrast, self.gain_contrast]
        return RivalTest(self.rival, *(contrast and contrast.project_to_seeds(seed_count) for contrast in contrasts))


def compare_with_rival(sample: Sample, rival: str, rival_sample: Sample, published_gain: float | None) -> RivalTest:
    """Test `sample` against `rival_sample` and, with a `published_gain`, against the value that it implies."""
    contrast = compare_samples(sample, rival_sample)
    if published_gain is None:
        return RivalTest(rival, contrast)
    scale = (1 - VALUE_TOLERANCE) * (1 + published_gain)
    return RivalTest(rival, contrast, compare_samples(sample, rival_sample, scale=scale))


def _add_seed_estimate(
    judgement: Judgement, seed_count: int, judge_projection: Callable[[int], Judgement]
) -> Judgement:
    """Append to an inconclusive reason the first of `PROJECTED_SEED_COUNTS` that would decide it."""
    if judgement.verdict != Verdict.INCONCLUSIVE:
        return judgement
    larger_counts = [count for count in PROJECTED_SEED_COUNTS if count > seed_count]
    for count in larger_counts:
        if judge_projection(count).verdict != Verdict.INCONCLUSIVE:
            return replace(judgement, reason=f"{judgement.reason}, and about {count} seeds would decide it")
    if not larger_counts:
        return judgement
    return replace(judgement, reason=f"{judgement.reason}, and {larger_counts[-1]} seeds would not decide it")


def _judge_interval(published_value: float, sample: Sample, seed_count: int | None = None) -> Judgement:
    half_width = sample.get_half_width(_BAND_ALPHA, seed_count)
    assert half_width is not None
    distance = abs(sample.mean - published_value)
    tolerance = published_value * VALUE_TOLERANCE
    change = sample.mean / published_value - 1
    if distance + half_width <= tolerance:
        return Judgement(Verdict.REPRODUCED, f"within {VALUE_TOLERANCE:.0%} ({change:+.1%})")
    if distance - half_width > tolerance:
        deviation = Deviation.HIGHER if change > 0 else Deviation.LOWER
        return Judgement(Verdict.NOT_REPRODUCED, f"{deviation} ({change:+.1%})", deviation)
    reason = f"the interval crosses the edge of the {VALUE_TOLERANCE:.0%} band ({change:+.1%})"
    return Judgement(Verdict.INCONCLUSIVE, reason)


def judge_value(published_value: float, sample: Sample) -> Judgement:
    """Compare the 90% interval of `sample` with the tolerance band around `published_value`."""
    if not sample.has_enough_seeds:
        return Judgement(Verdict.INCONCLUSIVE, _TOO_FEW_SEEDS_REASON)
    judge_interval = partial(_judge_interval, published_value, sample)
    return _add_seed_estimate(judge_interval(), sample.seed_count, judge_interval)


def _find_loss(contrasts: dict[str, Contrast | None]) -> tuple[str, Contrast] | None:
    """Return the first rival that is significantly higher, after Bonferroni's correction over the rivals."""
    for rival, contrast in contrasts.items():
        if contrast is not None and contrast.difference < 0 and len(contrasts) * contrast.p < SIGNIFICANCE_LEVEL:
            return rival, contrast
    return None


def _is_equivalent(contrast: Contrast) -> bool:
    largest_difference = abs(contrast.difference) + contrast.get_half_width(_BAND_ALPHA)
    return largest_difference < EQUIVALENCE_MARGIN * contrast.reference_mean


def _judge_tests(tests: Sequence[RivalTest], allows_equivalence: bool) -> Judgement:
    loss = _find_loss({test.rival: test.contrast for test in tests})
    if loss is not None:
        rival, contrast = loss
        return Judgement(Verdict.NOT_REPRODUCED, f"{rival} is higher (p = {contrast.p:.2g})", rival=rival)
    contrasts = {test.rival: test.contrast for test in tests if test.contrast is not None}
    if len(contrasts) < len(tests):
        return Judgement(Verdict.INCONCLUSIVE, _TOO_FEW_SEEDS_REASON)
    shortfall = _find_loss({test.rival: test.gain_contrast for test in tests})
    if shortfall is not None:
        rival, contrast = shortfall
        reason = f"the gain over {rival} is below the published one (p = {contrast.p:.2g})"
        return Judgement(Verdict.NOT_REPRODUCED, reason, Deviation.SMALLER_GAIN, rival)

    unbeaten_rivals = [
        rival for rival, contrast in contrasts.items() if not (contrast.difference > 0 and contrast.is_significant)
    ]
    rival = unbeaten_rivals[0] if unbeaten_rivals else max(contrasts, key=lambda label: contrasts[label].p)
    p_text = f"p = {contrasts[rival].p:.2g}" + (f" against {rival}" if len(tests) > 1 else "")
    if not unbeaten_rivals:
        return Judgement(Verdict.REPRODUCED, p_text, rival=rival)
    if allows_equivalence and len(tests) == 1 and _is_equivalent(contrasts[rival]):
        return Judgement(Verdict.EQUIVALENT, f"within {EQUIVALENCE_MARGIN:.0%} ({p_text})", rival=rival)
    correction = f", corrected for {len(tests)} rivals" if contrasts[rival].is_significant else ""
    return Judgement(Verdict.INCONCLUSIVE, f"not significant{correction} ({p_text})", rival=rival)


def judge_order(tests: Sequence[RivalTest], allows_equivalence: bool = True) -> Judgement:
    """Judge the claim that a model beats every rival.

    Args:
        tests: One for each rival. Of several rivals that decide the verdict, the reason names the first.
        allows_equivalence: False if the samples are gains, whose relative difference has no meaning.
    """
    judgement = _judge_tests(tests, allows_equivalence)
    contrasts = [test.contrast for test in tests if test.contrast is not None]
    seed_counts = [noise.seed_count for contrast in contrasts for noise in contrast.seed_noises]
    if len(contrasts) < len(tests) or not seed_counts:
        return judgement

    def judge_projection(seed_count: int) -> Judgement:
        return _judge_tests([test.project_to_seeds(seed_count) for test in tests], allows_equivalence)

    return _add_seed_estimate(judgement, min(seed_counts), judge_projection)


def combine_verdicts(verdicts: Collection[Verdict]) -> Verdict:
    """Return the verdict across readings, from the verdict under each. One that has not run is left out."""
    judged_verdicts = set(verdicts) - {Verdict.NOT_RUN}
    if len(judged_verdicts) <= 1:
        return next(iter(judged_verdicts), Verdict.NOT_RUN)
    if Verdict.REPRODUCED in judged_verdicts and judged_verdicts & {Verdict.NOT_REPRODUCED, Verdict.EQUIVALENT}:
        return Verdict.DEPENDS_ON_READING
    if Verdict.INCONCLUSIVE in judged_verdicts:
        return Verdict.INCONCLUSIVE
    return Verdict.NOT_REPRODUCED
