"""The inference lookup as a PyTorch operator, which tracers record.

Its arguments say all about the tables, so a graph needs no module. Saved graphs name the operator and hold
the text of `describe`, so a change to either needs an operator of a new name.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from holdall.compat._gathered_lookup import AnyLookup, bind
from holdall.compat._packed_rows import PackedTable
from holdall.compat._quantized_lookup import Settings

# PyTorch before 2.3 lacks the first, and is removing the second.
_is_compiling = getattr(torch.compiler, "is_compiling", lambda: False)
_is_tracing = getattr(getattr(torch, "jit", None), "is_tracing", lambda: False)

# For each tensor of rows, its latest lookup and what that was made from.
_bound: Any = WeakIdKeyDictionary()


def is_recorded(indices: object, offsets: object, weights: object) -> bool:
    """Whether a tracer follows this call. It would take the output of a direct call for a constant."""
    return bool(
        _is_compiling()
        or isinstance(indices, torch.fx.Proxy)
        or isinstance(offsets, torch.fx.Proxy)
        or isinstance(weights, torch.fx.Proxy)
        or torch._C._len_torch_dispatch_stack()
        or torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
        or _is_tracing()
    )


def describe(tables: Sequence[PackedTable]) -> str:
    """The operator's argument `tables`."""
    return json.dumps([table.to_plain() for table in tables])


@functools.lru_cache(maxsize=256)
def _described(text: str) -> tuple[PackedTable, ...]:
    return tuple(map(PackedTable.from_plain, json.loads(text)))


def _look_up(
    rows: Tensor,
    maps: Tensor,
    map_starts: Tensor,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    tables: str,
    *options: Any,
) -> Tensor:
    starts = map_starts.tolist()
    key = rows.data_ptr(), maps.data_ptr(), starts, tables, options
    known: tuple[Any, AnyLookup] | None = _bound.get(rows)
    if known is None or known[0] != key:
        known = _bound[rows] = key, bind(Settings(_described(tables), *options), rows, maps, starts)
    return known[1](indices, offsets, weights)[0]


def _shape_only(
    rows: Tensor,
    maps: Tensor,
    map_starts: Tensor,
    indices: Tensor,
    offsets: Tensor,
    weights: Tensor | None,
    tables: str,
    *options: Any,
) -> Tensor:
    settings = Settings(_described(tables), *options)
    bags = (offsets.shape[0] - 1) // len(settings.feature_tables)
    shape = (bags if settings.is_pooled else indices.shape[0], settings.width)
    return torch.empty(shape, dtype=settings.dtype, device="meta")


_library: Any = torch.library.Library("holdall", "FRAGMENT")
_library.define(
    "quantized_lookup(Tensor rows, Tensor maps, Tensor map_starts, Tensor indices, Tensor offsets, "
    "Tensor? weights, str tables, int[] feature_tables, int pooling_mode, int bounds_check_mode, "
    "int output_dtype) -> Tensor"
)
_library.impl("quantized_lookup", _look_up, "CPU")
_library.impl("quantized_lookup", _shape_only, "Meta")
_library.impl("quantized_lookup", torch.library.fallthrough_kernel, "Autograd")
