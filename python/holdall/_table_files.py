"""The child process that reads Parquet and Arrow files for the engine."""

import sys
from typing import Any

import pyarrow.dataset

from holdall import _core

# A line of totals is told by the rows above it, so the last piece of a file needs some.
_LEAST_LAST_ROWS = 32


def _row_groups_in(metadata: Any, size: int, begin: int, end: int) -> list[int]:
    """Those whose middles lie in that range, if the groups are spread over the file by their sizes."""
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    sizes = [sum(its.column(i).total_compressed_size for i in range(its.num_columns)) for its in groups]
    rows_left, before, middle = metadata.num_rows, 0, 0
    total = max(sum(sizes), 1)
    chosen = []
    for index, (group, its_size) in enumerate(zip(groups, sizes, strict=True)):
        if rows_left >= _LEAST_LAST_ROWS:
            middle = min((before + its_size // 2) * size // total, size - 1)
        if begin <= middle < end:
            chosen.append(index)
        rows_left -= group.num_rows
        before += its_size
    return chosen


def _send(path: bytes, begin: int, end: int) -> None:
    # Reading ahead would take bytes of other ranks' ranges.
    with open(path, "rb", buffering=0) as file:
        is_parquet = file.read(4) == b"PAR1"
        kind = pyarrow.dataset.ParquetFileFormat() if is_parquet else pyarrow.dataset.IpcFileFormat()
        # Each fragment keeps its own columns and types, which the engine matches as it does for any file.
        fragment = kind.make_fragment(file)
        schema, size = fragment.physical_schema, file.seek(0, 2)
        has_rows, first_row = begin <= size // 2 < end, 0
        if is_parquet and (begin != 0 or end < size):
            groups = _row_groups_in(fragment.metadata, size, begin, end)
            has_rows = bool(groups)
            first_row = sum(
                fragment.metadata.row_group(index).num_rows for index in range(min(groups, default=0))
            )
            fragment = fragment.subset(row_group_ids=groups)
        batches = (
            fragment.to_batches(schema, batch_size=16384, batch_readahead=1, use_threads=False)
            if has_rows
            else []
        )
        reader = pyarrow.RecordBatchReader.from_batches(schema, batches)
        _core.send_table(reader, path.decode(errors="backslashreplace"), first_row)


def main() -> None:
    """Sends the ranges of files that standard input lists."""
    for item in sys.stdin.buffer.read().split(b"\0")[:-1]:
        begin, end, path = item.split(b" ", 2)
        try:
            _send(path, int(begin), int(end))
        except ValueError as error:
            sys.exit(str(error))
