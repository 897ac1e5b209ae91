"""Loading sharded tables from torch.distributed.checkpoint on other ranks and with other placements."""

import dataclasses
import math
import re
from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorStorageMetadata
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, ReadItem

__all__ = ["ReshardingPlanner"]

# As ShardedEmbeddingTables.get_extra_state names a shard's tensors.
_KEY = re.compile(r"(.*\.shards\.table \d+), rows (\d+):(\d+):(\d+), columns (\d+):(\d+)\.(\w+)")


class _Part(NamedTuple):
    """One tensor of a shard: its weights, or a part of its optimizer's state."""

    key: str
    table: str
    rows: range
    columns: range
    name: str


def _part_of(key: str) -> _Part | None:
    if not (match := _KEY.fullmatch(key)):
        return None
    numbers = [int(number) for number in match.groups()[1:6]]
    return _Part(key, match[1], range(*numbers[:3]), range(*numbers[3:]), match[7])


def _common(first: range, second: range) -> range:
    earlier, later = sorted((first, second), key=lambda its: its.start)
    step = math.lcm(first.step, second.step)
    found = next((number for number in later[: earlier.step] if number in earlier), None)
    return range(0) if found is None else range(found, min(first.stop, second.stop), step)


def _positions(some: range, among: range) -> slice:
    return slice(among.index(some[0]), among.index(some[-1]) + 1, some.step // among.step)


class ReshardingPlanner(DefaultLoadPlanner):
    """PyTorch's planner, which also fills `ShardedEmbeddingTables` from shards that lay elsewhere.

    Give it to `torch.distributed.checkpoint.load` as `planner`. PyTorch's own knows only shards that are
    blocks, and Holdall's ranks take turns with a table's rows. Saving needs no planner.
    """

    def create_local_plan(self) -> LoadPlan:
        """Reads each saved shard that has any of this rank's values."""
        assert self.metadata is not None
        self._stored = self.metadata.state_dict_metadata
        self._saved: dict[str, list[_Part]] = defaultdict(list)
        for saved in filter(None, map(_part_of, self._stored)):
            self._saved[saved.table].append(saved)
        own = [part for part in map(_part_of, self.state_dict) if part and part.table in self._saved]
        self._moves: dict[tuple[str, str], tuple[Tensor, tuple[slice, ...]]] = {}
        names = defaultdict(set)
        for part in own:
            names[part.table].add(part.name)
        for table, its_names in names.items():
            if (saved_names := {saved.name for saved in self._saved[table]}) != its_names:
                raise ValueError(
                    f"{table} was saved with another optimizer: it has {sorted(saved_names)}, and the module "
                    f"has {sorted(its_names)}"
                )
        moved = {part: self.state_dict.pop(part.key) for part in own if part.key not in self._stored}
        plan = super().create_local_plan()
        items = [item for part, tensor in moved.items() for item in self._reads_for(part, tensor)]
        extents = [(part.table, part.rows.stop, part.columns.stop) for part in own]
        return dataclasses.replace(plan, items=[*plan.items, *items], planner_data=extents)

    def create_global_plan(self, global_plan: list[LoadPlan]) -> list[LoadPlan]:
        """Refuses tables of other shapes, which only all ranks together can tell."""
        shapes: dict[str, tuple[int, int]] = {}
        for plan in global_plan:
            for table, rows, columns in plan.planner_data:
                shapes[table] = max(shapes.get(table, (0, 0)), (rows, columns))
        for table, shape in shapes.items():
            saved = max((part.rows.stop, part.columns.stop) for part in self._saved[table])
            if saved != shape:
                raise ValueError(f"{table} was saved with the shape {saved}, and the module's is {shape}")
        return super().create_global_plan(global_plan)

    def resolve_tensor(self, read_item: ReadItem) -> Tensor:
        """A saved shard is read whole, and `commit_tensor` takes this rank's values from it."""
        if move := self._moves.get((read_item.dest_index.fqn, read_item.storage_index.fqn)):
            return torch.empty(read_item.lengths, dtype=move[0].dtype, device="cpu")
        own: Tensor = super().resolve_tensor(read_item)
        return own

    def commit_tensor(self, read_item: ReadItem, tensor: Tensor) -> None:
        """Ends the reading of one tensor."""
        if move := self._moves.get((read_item.dest_index.fqn, read_item.storage_index.fqn)):
            target, selection = move
            target.copy_(tensor[selection])

    def _reads_for(self, part: _Part, tensor: Tensor) -> list[ReadItem]:
        items = []
        for saved in self._saved[part.table]:
            rows, columns = _common(saved.rows, part.rows), _common(saved.columns, part.columns)
            if saved.name != part.name or not rows or not columns:
                continue
            stored = self._stored[saved.key]
            assert isinstance(stored, TensorStorageMetadata)
            # A row-wise optimizer has one value for each row, and no table with one is split by column.
            has_columns = tensor.shape[1:] == (len(part.columns),)
            if stored.size[1:] != ((len(saved.columns),) if has_columns else tensor.shape[1:]):
                raise ValueError(
                    f"{part.table} was saved with another optimizer: its {part.name} has another shape"
                )
            source, target = (
                (_positions(rows, its.rows), *([_positions(columns, its.columns)] if has_columns else []))
                for its in (saved, part)
            )
            self._moves[part.key, saved.key] = tensor[target], source
            origin = torch.Size([0] * tensor.dim())
            items.append(
                ReadItem(
                    type=LoadItemType.TENSOR,
                    dest_index=MetadataIndex(part.key),
                    dest_offsets=origin,
                    storage_index=MetadataIndex(saved.key, origin),
                    storage_offsets=origin,
                    lengths=stored.size,
                )
            )
        return items
