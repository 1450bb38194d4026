"""Length bucketing of right-padded rows, which skips most computation on the padding."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MIN_BLOCK_ROWS = 64
"""The overhead of a smaller block exceeds the cost of the padding that it removes."""
_MAX_BLOCK_POSITIONS = 8192
"""Limits a block's intermediate tensors to about the size of the CPU cache."""


def _compute_block_shapes(negated_lengths: Tensor) -> list[tuple[int, int]]:
    """Return the (row count, width) of each block, given the negated row lengths in ascending order."""
    shapes = []
    start = 0
    while start < len(negated_lengths):
        width = max(-int(negated_lengths[start]), 1)
        similar_row_count = int(torch.searchsorted(negated_lengths, -(width * 3 // 4))) - start
        row_count = max(min(similar_row_count, _MAX_BLOCK_POSITIONS // width), _MIN_BLOCK_ROWS)
        shapes.append((min(row_count, len(negated_lengths) - start), width))
        start += row_count
    return shapes


class RaggedBatch:
    """Sorts rows by length and partitions them into blocks, each as wide as its longest row.

    On a GPU there is one block of full width: kernel launches dominate, and reading `lengths` would synchronise.

    Args:
        lengths: The number of positions before the padding in each row.
        width: The padded width.
    """

    def __init__(self, lengths: Tensor, width: int) -> None:
        self._row_order: Tensor | None = None
        self._block_shapes = [(len(lengths), width)]
        if lengths.is_cpu and len(lengths):
            negated_lengths, self._row_order = (-lengths).sort(stable=True)
            self._block_shapes = _compute_block_shapes(negated_lengths)

    def split_rows(self, values: Tensor) -> tuple[Tensor, ...]:
        """Split `values` of shape [row_count, …] into the rows of each block."""
        if self._row_order is not None:
            values = values[self._row_order]
        return values.split([row_count for row_count, _ in self._block_shapes])

    def flatten_padded(self, padded: Tensor) -> Tensor:
        """Flatten `padded` of shape [row_count, width] to the positions of all blocks, of shape [position_count]."""
        blocks = zip(self.split_rows(padded), self._block_shapes, strict=True)
        return torch.cat([block[:, :width].flatten() for block, (_, width) in blocks])

    def split_blocks(self, flat_values: Tensor) -> list[Tensor]:
        """Split `flat_values` of shape [position_count, …] into blocks of shape [block rows, block width, …]."""
        flat_blocks = flat_values.split([row_count * width for row_count, width in self._block_shapes])
        return [block.unflatten(0, shape) for block, shape in zip(flat_blocks, self._block_shapes, strict=True)]

    def join_blocks(self, blocks: Iterable[Tensor]) -> Tensor:
        """Concatenate one tensor of shape [block rows, …] per block, and restore the original row order."""
        joined = torch.cat(list(blocks))
        if self._row_order is None:
            return joined
        return joined[torch.argsort(self._row_order)]
