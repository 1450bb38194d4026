"""Estimate the largest allocation of a run before the run starts."""

from dataclasses import dataclass

from hyperbole.core.errors import InputError
from hyperbole.core.memory import get_memory_limit
from hyperbole.data.interactions import Ids
from hyperbole.engine.config import ModelSpec
from hyperbole.recbole_adapter.model_traits import get_model_class, get_model_traits

MAX_ENTRIES = 4 * 10**9
"""The limit for a model's dense matrix, or for all of its embedding tables together."""
_EMBEDDING_SIZE_SETTINGS = ("embedding_size", "hidden_size", "mf_embedding_size", "mlp_embedding_size")
_BYTES_PER_PARAMETER = 16
"""One float32 each for the weight, its gradient and Adam's two moments."""


@dataclass(frozen=True)
class _Allocation:
    description: str
    row_count: int
    column_count: int
    bytes_per_entry: int
    """Includes the copies that exist at the same time."""

    @property
    def entry_count(self) -> int:
        return self.row_count * self.column_count

    def __str__(self) -> str:
        return f"{self.description} of {self.row_count:,} × {self.column_count:,} entries"


def _get_embedding_size(spec: ModelSpec) -> int:
    sizes = [spec.settings.get(name) for name in _EMBEDDING_SIZE_SETTINGS]
    return max((size for size in sizes if isinstance(size, int)), default=0)


def _estimate_largest_allocation(spec: ModelSpec, ids: Ids) -> _Allocation:
    traits = get_model_traits(spec.model)
    user_count = len(ids.users)
    item_count = len(ids.items)
    if spec.training.domains == "separate" and "domains" not in traits.tasks:
        item_count = 1 + max(len(target.items) for target in ids.targets)

    if traits.recbole_name == "EASE":
        # The built-in override inverts the smaller Gram matrix. RecBole's class inverts that of the items.
        size = item_count if traits.builtin_name is None else min(user_count, item_count)
        return _Allocation("a dense matrix", size, size, bytes_per_entry=16)
    if traits.recbole_name == "ADMMSLIM":
        return _Allocation("a dense matrix", item_count, item_count, bytes_per_entry=40)
    if traits.recbole_name == "NNCF":
        return _Allocation("a dense matrix", user_count, item_count, bytes_per_entry=1)
    group_count = sum(len(target.users) for target in ids.targets if target.name == "group")
    if group_count**2 > MAX_ENTRIES and issubclass(spec.model, get_model_class("HCR")):
        return _Allocation("an overlap graph", group_count, group_count, bytes_per_entry=0)
    row_count = item_count if traits.is_sequential else user_count + item_count
    return _Allocation("embedding tables", row_count, _get_embedding_size(spec), _BYTES_PER_PARAMETER)


def check_entry_count(model_name: str, spec: ModelSpec, dataset_name: str, ids: Ids) -> None:
    """Raise `InputError` if the largest allocation has more than `MAX_ENTRIES` entries."""
    allocation = _estimate_largest_allocation(spec, ids)
    if allocation.entry_count > MAX_ENTRIES:
        raise InputError(f"on {dataset_name}, {model_name} needs {allocation}, and the limit is {MAX_ENTRIES:,}.")


def check_memory(spec: ModelSpec, ids: Ids) -> None:
    """Raise `ValueError` if the largest allocation alone exceeds the memory limit of this process."""
    allocation = _estimate_largest_allocation(spec, ids)
    required_bytes = allocation.entry_count * allocation.bytes_per_entry
    limit_bytes = get_memory_limit()
    if required_bytes > limit_bytes:
        raise ValueError(
            f"it needs {required_bytes / 1e9:,.0f} GB for {allocation}, "
            f"and the memory limit is {limit_bytes / 1e9:,.0f} GB"
        )
