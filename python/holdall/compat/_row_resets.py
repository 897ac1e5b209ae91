"""Clears the rows that a managed-collision module has given to other ids."""

from collections.abc import Sequence

from torch import Tensor

from holdall.compat._errors import BatchError, BoundsError


def reset_rows(
    arrays: Sequence[Sequence[Tensor]], rows: Tensor, offsets: Tensor, tables: Tensor, runs: Tensor
) -> None:
    """Zeroes the run `runs[i]` of `rows` in all arrays of the table `tables[i]`, after checking them all."""
    if len(tables) != len(runs):
        raise BatchError(f"logical_table_ids has {len(tables)} items, and buffer_ids has {len(runs)}")
    bounds, chosen = offsets.tolist(), []
    for table, run in zip(tables.tolist(), runs.tolist(), strict=True):
        if not 0 <= table < len(arrays):
            raise BoundsError(f"logical_table_ids has {table}, but there are {len(arrays)} tables")
        if not (0 <= run < len(bounds) - 1 and 0 <= bounds[run] <= bounds[run + 1] <= len(rows)):
            raise BoundsError(f"buffer_ids has {run}, for which pruned_indices_offsets has no valid range")
        its_rows, height = rows[bounds[run] : bounds[run + 1]].long(), len(arrays[table][0])
        if len(bad := its_rows[(its_rows < 0) | (its_rows >= height)]):
            raise BoundsError(f"pruned_indices has {int(bad[0])}, but table {table} has {height} rows")
        chosen += [(array, its_rows) for array in arrays[table]]
    for array, its_rows in chosen:
        # TorchRec evicts between a lookup and its backward pass, which autograd must not take for a fault.
        array.data.index_fill_(0, its_rows.to(array.device), 0)
