"""The protocols, each of which partitions a target's rows into training, validation and test rows."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from hyperbole.core.errors import InputError, make_unknown_name_error
from hyperbole.core.settings import Settings, Share
from hyperbole.core.typing import Array
from hyperbole.data.interactions import Interactions, Part, Rows, Target, mark_run_starts, pack_pairs
from hyperbole.protocols.random_streams import draw_random_bits

NegativeCount = Annotated[int, Field(gt=0, le=1000)]
_MIN_LEAVE_ONE_OUT_ROWS = 3
"""One row each for training, validation and test."""


@dataclass(frozen=True, eq=False)
class Partition:
    """One target's rows in three parts, sorted by user. A chronological protocol sorts a user's rows by time."""

    train: Rows
    valid: Rows
    test: Rows
    valid_query_rows: Rows | None = None
    """The subset of `valid` that is evaluated, or None for all of it."""
    negatives: int | Array | None = None
    """The number of negatives to sample for each query, or the negatives that the data lists for `test`."""
    has_random_validation: bool = False
    """Whether `valid` is a random sample of the non-test rows, which a search may replace with folds."""


class Protocol(Settings):
    """The base class of the protocols. Its fields are the options of a study's `protocol` table."""

    name: ClassVar[str]
    chronological: ClassVar[bool] = False
    """Whether each user's history precedes their held-out rows, as sequential models require."""

    holdout: Literal["test", "validation"] = "test"
    """The rows to report on. ``validation`` never evaluates the test rows, and is meant for choosing settings."""
    refit: bool | None = None
    """Whether the tested model also trains on the validation rows. None selects the default of `should_refit`."""

    @property
    def label(self) -> str:
        """The name, followed by every option that differs from its default."""
        options = ", ".join(f"{key}={value}" for key, value in self.model_dump(exclude_defaults=True).items())
        return f"{self.name}({options})" if options else self.name

    def should_refit(self, data: Interactions, target: Target) -> bool:
        """Return `refit` or, by default, whether the validation rows are a random sample of the training rows."""
        return not self.chronological if self.refit is None else self.refit

    def select_data(self, data: Interactions) -> Interactions:
        """Return the subset of `data` that the protocol uses.

        Raises:
            InputError: The protocol cannot be applied to `data`.
        """
        return data

    def partition_rows(self, data: Interactions, target: Target, seed: int) -> Partition:
        """Partition the rows of `target` in `data`, which `select_data` returned."""
        raise NotImplementedError


def get_positions_within_user(sorted_users: Array) -> tuple[Array, Array]:
    """Return each row's zero-based position among its user's rows, and that user's row count."""
    starts = np.flatnonzero(mark_run_starts(sorted_users))
    row_counts = np.diff(starts, append=len(sorted_users))
    positions = np.arange(len(sorted_users)) - np.repeat(starts, row_counts)
    return positions, np.repeat(row_counts, row_counts)


def draw_order_within_user(rows: Rows, seed: int, stream: str) -> Array:
    """Return the permutation that sorts `rows` by user and shuffles each user's rows."""
    random_keys = draw_random_bits(rows.pairs, seed, stream) >> 31  # The high 32 of 63 bits.
    return np.argsort(pack_pairs(rows.user, random_keys), kind="stable")


def _hold_out_validation_rows(rows: Rows, seed: int) -> tuple[Rows, Rows]:
    """Split `rows` into training rows and a random 10% of validation rows. Every user keeps a training row."""
    # The stream names determine the draws, so renaming one changes every split.
    order = draw_order_within_user(rows, seed, "kept")
    eligible_indices = order[~mark_run_starts(rows.user[order])]
    random_keys = draw_random_bits(rows.pairs[eligible_indices], seed, "carved")
    validation_count = max(len(rows) // 10, 1)
    validation_indices = eligible_indices[np.argsort(random_keys)[:validation_count]]
    is_validation = np.zeros(len(rows), dtype=bool)
    is_validation[validation_indices] = True
    return rows[~is_validation], rows[is_validation]


class Ratio(Protocol):
    """Train on a random `train_share` of each user's rows, after dropping users with fewer than `min_rows`."""

    name = "ratio"
    train_share: Share = 0.8
    min_rows: PositiveInt = 1

    def select_data(self, data: Interactions) -> Interactions:
        if self.min_rows == 1:
            return data
        is_retained = np.zeros(len(data.rows), dtype=bool)
        for target in data.ids.targets:
            in_target = target.get_row_mask(data.rows)
            target_rows = data.rows[in_target]
            row_counts = target_rows.drop_duplicates().count_by_user(target_rows.user)
            is_retained[in_target] = row_counts >= self.min_rows
            if not is_retained[in_target].any():
                raise InputError(
                    f"no user of target {target.name!r} has {self.min_rows} rows. "
                    f"Lower min_rows={self.min_rows}, or use the protocol ratio."
                )
        if is_retained.all():
            return data
        dropped_user_count = len(np.unique(data.rows.user[~is_retained]))
        note = f"{dropped_user_count:,} users with under {self.min_rows} rows are left out."
        return data.select_rows(is_retained).add_notes(note)

    def partition_rows(self, data: Interactions, target: Target, seed: int) -> Partition:
        rows = data.rows[target.get_row_mask(data.rows)].drop_duplicates()
        order = draw_order_within_user(rows, seed, "split")
        positions, row_counts = get_positions_within_user(rows.user)
        # In floating point, 0.29 × 100 rounds down to 28.
        share = Fraction(self.train_share).limit_denominator(10**6)
        train_counts = np.maximum(row_counts * share.numerator // share.denominator, 1)
        is_train = np.zeros(len(rows), dtype=bool)
        is_train[order] = positions < train_counts
        train, valid = _hold_out_validation_rows(rows[is_train], seed)
        return Partition(train, valid, rows[~is_train], has_random_validation=True)


class Sparse(Ratio):
    """`Ratio` with defaults that leave few training rows."""

    name = "sparse"
    train_share: Share = 0.1
    min_rows: PositiveInt = 20


def _attach_times(rows: Rows, times: Array, target: Target) -> Rows:
    """Return the `rows` of `target` with `times`, or unchanged if all `times` are NaN."""
    missing_count = np.count_nonzero(np.isnan(times))
    if 0 < missing_count < len(rows):
        raise InputError(
            f"{missing_count:,} of the {len(rows):,} rows of target {target.name!r} come from a file without times. "
            "Add the times, or ignore all times with time = false."
        )
    return rows if missing_count else replace(rows, time=times)


class Chronological(Protocol):
    """The base class of the protocols that hold out the latest rows and sample `negatives` for each query."""

    chronological = True
    negatives: NegativeCount = 99
    equal_times: Literal["random", "file"] = "random"
    """The order of a user's rows with equal timestamps: seeded random, or as in the file."""

    def _sort_target_rows(self, data: Interactions, target: Target, seed: int) -> Rows:
        """Return the distinct rows of `target`, sorted by user and then by time."""
        in_target = target.get_row_mask(data.rows)
        rows = data.rows[in_target]
        if data.partial_times is not None:
            rows = _attach_times(rows, data.partial_times[in_target], target)
        if self.equal_times == "file":
            rows = rows[np.sort(rows.find_earliest_indices())].sort_by_user()
        else:
            rows = rows.drop_duplicates()
            rows = rows[draw_order_within_user(rows, seed, "split")]
        if rows.time is None:
            return rows
        _, time_ranks = np.unique(rows.time, return_inverse=True)
        rows = rows[np.argsort(pack_pairs(rows.user, time_ranks), kind="stable")]
        return rows if data.partial_times is None else replace(rows, time=None)


class LeaveOneOut(Chronological):
    """Test on each user's last row, and validate on the row before it. Users with under 3 rows only train."""

    name = "leave-one-out"

    def partition_rows(self, data: Interactions, target: Target, seed: int) -> Partition:
        rows = self._sort_target_rows(data, target, seed)
        positions, row_counts = get_positions_within_user(rows.user)
        is_evaluated = row_counts >= _MIN_LEAVE_ONE_OUT_ROWS
        is_test = is_evaluated & (positions == row_counts - 1)
        is_valid = is_evaluated & (positions == row_counts - 2)
        return Partition(rows[~(is_valid | is_test)], rows[is_valid], rows[is_test], negatives=self.negatives)


def _select_next_rows(later_rows: Rows, train_rows: Rows) -> Rows:
    """Return the first of `later_rows` for each user who is in `train_rows`."""
    has_history = train_rows.count_by_user(later_rows.user) > 0
    return later_rows[mark_run_starts(later_rows.user) & has_history]


class TimeCut(Chronological):
    """Cut all rows at two global timestamps, and evaluate each user's first row after a cut."""

    name = "time-cut"
    valid_share: Share = 0.1
    test_share: Share = 0.1

    @model_validator(mode="after")
    def _validate_shares(self) -> Self:
        if self.valid_share + self.test_share >= 1:
            raise ValueError(
                f"valid_share={self.valid_share} and test_share={self.test_share} must add up to less than 1"
            )
        return self

    def select_data(self, data: Interactions) -> Interactions:
        if data.rows.time is None:
            subject = "the data" if data.partial_times is None else "one of the files"
            raise InputError(f"{subject} has no times, and time-cut needs them.")
        return data

    def partition_rows(self, data: Interactions, target: Target, seed: int) -> Partition:
        rows = self._sort_target_rows(data, target, seed)
        all_times = data.rows.drop_duplicates().time
        assert rows.time is not None
        assert all_times is not None
        quantiles = [1 - self.valid_share - self.test_share, 1 - self.test_share]
        cut_times = np.quantile(all_times, quantiles, method="lower")
        row_parts = np.searchsorted(cut_times, rows.time, side="left")
        train, valid, test = (rows[row_parts == part] for part in Part)
        return Partition(train, valid, _select_next_rows(test, train), _select_next_rows(valid, train), self.negatives)


class Published(Protocol):
    """Keep the split, and any listed negatives, of the data set's files."""

    name = "published"

    def should_refit(self, data: Interactions, target: Target) -> bool:
        """By default, never train on a user-supplied `valid` file. A catalogue data set refits, as its paper does."""
        return target.name not in data.user_validated_targets if self.refit is None else self.refit

    def select_data(self, data: Interactions) -> Interactions:
        if data.part is None:
            raise InputError("the data has no split of its own. Set `train` and `test`, or use another protocol.")
        notes = [f"{name} has no split of its own, so ratio splits it." for name in data.unsplit_targets]
        return data.add_notes(*notes)

    def partition_rows(self, data: Interactions, target: Target, seed: int) -> Partition:
        if target.name in data.unsplit_targets:
            return Ratio().partition_rows(data, target, seed)
        in_target = target.get_row_mask(data.rows)
        train, valid, test = (data.rows[in_target & (data.part == part)] for part in Part)
        train = train.drop_duplicates()
        has_random_validation = not len(valid)
        if has_random_validation:
            train, valid = _hold_out_validation_rows(train, seed)
        else:
            valid = valid.drop_duplicates()
        if data.negatives is None:
            return Partition(train, valid, test.drop_duplicates(), has_random_validation=has_random_validation)
        negatives = data.negatives[in_target[data.part == Part.TEST]]
        order = np.lexsort((*negatives.T, test.pairs))
        return Partition(
            train, valid, test[order], negatives=negatives[order], has_random_validation=has_random_validation
        )


PROTOCOLS = {protocol.name: protocol for protocol in (Ratio, Sparse, LeaveOneOut, TimeCut, Published)}


def parse_protocol(raw_config: object) -> Protocol:
    """Return the protocol that a study's `protocol` value describes.

    Args:
        raw_config: A protocol's name, or a dictionary with its `name` and options.

    Raises:
        InputError: The name is missing or unknown, or an option is invalid.
    """
    options = dict(raw_config) if isinstance(raw_config, dict) else {"name": raw_config}
    name = options.pop("name", None)
    if not isinstance(name, str):
        raise InputError(f"protocol: give a name, or a table with a `name`: {', '.join(PROTOCOLS)}.")
    if name not in PROTOCOLS:
        raise make_unknown_name_error("protocol", name, PROTOCOLS)
    return PROTOCOLS[name].from_mapping(options, f"protocol {name}")
