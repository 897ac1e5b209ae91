"""The operator at work in a module's tensors."""

import contextlib
import dataclasses
import itertools
import math
import operator
import secrets
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from holdall import _core, optim
from holdall._monitored import Monitored
from holdall._table import Layout
from holdall.monitoring._monitor import Attachments
from holdall.torch import _places
from holdall.torch._tensors import PRECISIONS, Batch, adopt, export, prefer_huge_pages, uncompiled

_PICKLE_VERSION = 1
_MOST_SPARE_LOOKUPS = 8
_shape_and_type = operator.attrgetter("shape", "dtype")

#: A compiled graph can hold only tensors and numbers, so it finds its engine by a number in a tensor.
engines_by_handle: "weakref.WeakValueDictionary[int, Engine]" = weakref.WeakValueDictionary()


class Open(NamedTuple):
    """A forward pass that awaits its backward pass."""

    lookup: _core.Lookup
    #: The optimizer and learning rate that it was made under.
    settings: tuple[optim.Optimizer, float]
    #: Open tables evict none of these rows while it lives.
    rows: Tensor | None = None


class Request(NamedTuple):
    """What a backward pass is to compute."""

    #: A flag for each of the weight tensors.
    trainable: Sequence[bool]
    training: bool
    #: The number of per-id weights, if they need a gradient.
    weights: int | None
    weight_features: Tensor | None


class Engine:
    """Runs the operator in tensors that it does not own.

    A module passes them in with each call, as PyTorch may replace or move them at any time. They come in one
    list: the weights, the optimizer's state arrays (all tables' first, then all tables' second), and whatever
    a subclass adds. With `flat`, one tensor holds all tables back to back.
    """

    #: Whether backward passes update the tables. Otherwise they return gradients.
    fused = False
    #: Whether its lookups can be steps of a compiled graph.
    compilable = True

    core: _core.Operator
    place: _places.Place
    #: The core's methods for tensors in that place.
    passes: _places.Passes
    #: The ones that it was last given.
    tensors: Sequence[Tensor]
    _addresses: list[Any] | None
    _trainable: Sequence[bool] | None
    _lock: "threading.RLock"

    def __init__(
        self, layout: Layout, optimizer: optim.Optimizer | None = None, *, flat: bool = False
    ) -> None:
        self.layout = layout
        self.flat = flat
        self.weight_tensors = 1 if flat else len(layout.tables)
        self.optimizer = optim.SGD() if optimizer is None else optimizer
        self._start()

    def backward(
        self, tensors: Sequence[Tensor], open_pass: Open, grad: Tensor, request: Request
    ) -> tuple[Tensor | None, list[Tensor | None]]:
        """Returns the gradients of the per-id weights and, unless it is fused, of the weight tensors."""
        raise NotImplementedError

    def forward(self, tensors: Sequence[Tensor], batch: Batch) -> tuple[Tensor, Open]:
        passes, open_pass = self.bind(tensors), self._open()
        arguments = open_pass.lookup, *self.exported(batch)
        if isinstance(passes, _core.Operator):
            return adopt(passes.forward(*arguments, self.place.context())), open_pass
        sizes = None if batch.batch_sizes is None else batch.batch_sizes.tolist()
        # The operator says what is wrong with a batch that has no such shape.
        shape = [max(size, 0) for size in self.output_shape(tensors, batch, sizes)]
        output = torch.empty(shape, dtype=torch.float32, device=self.place.device)
        with self.late_faults():
            passes.forward(*arguments, self.place.export(output, ""), self.place.context())
        return output, open_pass

    def output_shape(
        self, tensors: Sequence[Tensor], batch: Batch, sizes: list[list[int]] | None
    ) -> list[int]:
        layout = self.layout
        dims = [layout.tables[t].dim if self.flat else tensors[t].shape[1] for t in layout.feature_tables]
        if sizes is not None:
            return [sum([dims[feature] * sum(sizes[feature]) for feature in range(len(dims))])]
        if layout.pooling == "none":
            return [batch.indices.shape[0], dims[0]]
        return [(batch.offsets.shape[0] - 1) // len(dims), sum(dims)]

    def synchronize(self) -> None:
        if isinstance(self.passes, _core.DevicePasses):
            with self.late_faults():
                self.passes.synchronize()

    @contextlib.contextmanager
    def late_faults(self) -> Iterator[None]:
        """On a GPU any pass may raise an earlier one's bad input. The skipped updates then do not count."""
        try:
            yield
        except IndexError:
            if self._step is not None and self._step[0]._version == self._step[1]:
                self._write_step(self._step[0])
            raise

    def let_go_if_moved(self, parameters: Iterator[Tensor]) -> None:
        """Frees the old tensors on a GPU now, and not at the next lookup."""
        if (
            not isinstance(self.passes, _core.DevicePasses)
            or self._addresses is None
            or self.core.accumulated()
        ):
            return
        if self._addresses[0] not in [parameter.data_ptr() for parameter in parameters]:
            self.change_layout(_places.CPU)
            self.tensors = ()

    def reopen(self, tensors: Sequence[Tensor], batch: Batch) -> Open:
        """Makes ready for a backward pass whose forward pass left nothing behind."""
        passes, open_pass = self.bind(tensors), self._open()
        with self.late_faults():
            passes.prepare(open_pass.lookup, *self.exported(batch), self.place.context())
        return open_pass

    def discard_accumulated(self) -> None:
        self.core.discard_accumulated()

    def close(self, open_pass: Open) -> None:
        if len(self._spare) < _MOST_SPARE_LOOKUPS:
            self._spare.append(open_pass.lookup)

    def bind(self, tensors: Sequence[Tensor], trainable: Sequence[bool] | None = None) -> _places.Passes:
        addresses: list[Any] = list(map(Tensor.data_ptr, tensors))
        # Another view of the same memory has the same address.
        weights = tensors[: self.weight_tensors]
        addresses += map(_shape_and_type, weights)
        addresses += map(Tensor.is_contiguous, weights)
        if addresses != self._addresses:
            with self._lock:
                self._borrow(tensors)
                self._addresses = addresses
        self.tensors = tensors
        if trainable is not None:
            self.set_trainable(trainable)
        return self.passes

    def set_trainable(self, trainable: Sequence[bool]) -> None:
        if trainable != self._trainable:
            for table in range(len(self.layout.tables)):
                self.core.set_frozen(table, not trainable[0 if self.flat else table])
            self._trainable = trainable

    def own_tensors(self) -> Sequence[Tensor]:
        """Where an update belongs. A compiled graph may have passed in copies, which it then reuses."""
        for owner in self.owners:
            return owner._engine_tensors()  # type: ignore[no-any-return]
        return self.tensors

    @uncompiled
    def configure(self, optimizer: optim.Optimizer) -> None:
        self.core.set_optimizer(optimizer._fields())
        self.optimizer = optimizer
        self.learning_rate = optimizer.learning_rate

    @uncompiled
    def set_learning_rate(self, learning_rate: float) -> None:
        """Much quicker than `configure`, for a schedule that calls it in every step."""
        self.core.set_learning_rate(learning_rate)
        self.learning_rate = learning_rate

    @uncompiled
    def change_layout(self, place: _places.Place | None = None, **changes: Any) -> None:
        if self.core.accumulated():
            raise RuntimeError("the tables changed while gradients were accumulated; step or zero_grad first")
        layout = dataclasses.replace(self.layout, **changes)
        self.synchronize()
        place = place or self.place
        self._use(layout.make_operator(self.optimizer, owns_memory=False, device=place.name), place)
        self.core.set_learning_rate(self.learning_rate)
        self.attachments.move_to(self.core)
        self.layout = layout
        self._addresses = self._trainable = None

    def run_update(self, run: Callable[[int], None], step: Tensor) -> None:
        """Calls `run(context)`, with the count of updates kept in `step`."""
        # Reading it from a GPU would wait, so that is left for when someone else has written it.
        if self._step is None or self._step[0] is not step or self._step[1] != step._version:
            self.core.set_step(int(step))
        try:
            run(self.place.context())
        finally:
            # Ctrl-C mostly arrives here, when the rows have already changed.
            self._write_step(step)

    def weights_gradient(self, open_pass: Open, grad: Tensor, request: Request) -> Tensor | None:
        result, features = weights_gradient_arguments(request, grad)
        if result is not None:
            place = self.place
            arrays = place.export(grad, "grad"), place.export(result, "")
            with self.late_faults():
                self.passes.weight_gradient(open_pass.lookup, *arrays, features, place.context())
        return result

    def __getstate__(self) -> dict[str, Any]:
        transient = {"core", "place", "passes", "tensors", "owners", "handle", "attachments"}
        transient |= {"_addresses", "_trainable", "_spare", "_lock", "_step"}
        state = {name: value for name, value in vars(self).items() if name not in transient}
        return state | {"version": _PICKLE_VERSION, "layout": vars(self.layout)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.pop("version") != _PICKLE_VERSION:
            raise ValueError("this module was saved by a newer Holdall")
        vars(self).update(state, layout=Layout(**state["layout"]))
        self._start()
        self.set_learning_rate(state["learning_rate"])

    def _start(self) -> None:
        self._use(self._make_core(), _places.CPU)
        self.learning_rate = self.optimizer.learning_rate
        self.tensors = ()
        self.attachments = Attachments(self.core)
        #: The module that has it, and that module's shallow copies.
        self.owners: weakref.WeakSet[Any] = weakref.WeakSet()
        self._addresses = self._trainable = None
        self._spare: list[_core.Lookup] = []
        self._lock = threading.RLock()
        # At random, so that a graph exported from another process finds no engine rather than a wrong one.
        number = secrets.randbits(63)
        engines_by_handle[number] = self
        with torch.inference_mode(False):
            self.handle = torch.tensor([number], device="cpu")

    def _use(self, core: _core.Operator, place: _places.Place) -> None:
        self.core, self.place, self.passes = core, place, place.passes_of(core)
        #: On a GPU: the tensor that has the core's step, and its version then.
        self._step: tuple[Tensor, int] | None = None

    def _write_step(self, step: Tensor) -> None:
        step.fill_(self.core.step())
        if self.passes is not self.core:
            self._step = step, step._version

    def exported(self, batch: Batch) -> tuple[Any, Any, Any, Any]:
        return (
            self.place.export(batch.indices, "indices"),
            self.place.export(batch.offsets, "offsets"),
            self.place.export(batch.weights, "per_sample_weights"),
            export(batch.batch_sizes, "batch_sizes"),
        )

    def _make_core(self) -> _core.Operator:
        return self.layout.make_operator(self.optimizer, owns_memory=False)

    def _open(self) -> Open:
        try:
            lookup = self._spare.pop()
        except IndexError:
            lookup = _core.Lookup()
        return Open(lookup, (self.optimizer, self.learning_rate))

    def _borrow(self, tensors: Sequence[Tensor]) -> None:
        count = self.weight_tensors
        slots = 1 + len(self.optimizer.state_names)
        arrays = [tensors[slot * count : (slot + 1) * count] for slot in range(slots)]
        place = _places.place_of(tensors[0])
        for slot, its_tensors in enumerate(arrays):
            for tensor in its_tensors:
                _check_storage(tensor, "optimizer state" if slot else "weights", place.device)
                # Weights that a parametrization computes are new in every step, and not worth moving.
                if self.fused or not self.tensors:
                    prefer_huge_pages(tensor)
        self._follow(arrays[0], place)
        if self.flat:
            arrays = [self._split(array[0], slot) for slot, array in enumerate(arrays)]
        tables = zip(*arrays, strict=True)
        self.passes.borrow(
            [[place.export(tensor.detach(), "a table") for tensor in table] for table in tables]
        )

    def _follow(self, weights: Sequence[Tensor], place: _places.Place) -> None:
        """Takes on the weights' shapes, dtypes and device, which a user may have changed."""
        tables = []
        for table, tensor in zip(self.layout.tables, itertools.cycle(weights)):
            if not self.flat and tensor.dim() != 2:
                raise ValueError(f"a table's weights must have 2 axes, not the shape {tuple(tensor.shape)}")
            rows, dim = (table.rows, table.dim) if self.flat else tensor.shape
            tables.append(dataclasses.replace(table, rows=rows, dim=dim, precision=PRECISIONS[tensor.dtype]))
        if tuple(tables) != self.layout.tables or place != self.place:
            self.change_layout(place, tables=tuple(tables))

    def _split(self, tensor: Tensor, slot: int) -> Sequence[Tensor]:
        sizes = [math.prod(shape) for shape in array_shapes(self.layout, self.optimizer)[slot]]
        if tensor.numel() != sum(sizes):
            raise ValueError(f"a flat tensor holds {tensor.numel()} values, and the tables need {sum(sizes)}")
        return tensor.detach().view(-1).split(sizes)  # type: ignore[no-any-return]


class MonitoredModule(Monitored):
    """For a module that has an engine."""

    _engine: Engine

    def _monitored(self) -> Attachments:
        return self._engine.attachments

    def synchronize(self) -> None:
        """On a GPU, waits for all lookups and updates, and raises the IndexError of any bad input in them."""
        self._engine.synchronize()


def array_shapes(layout: Layout, optimizer: optim.Optimizer) -> list[tuple[tuple[int, ...], ...]]:
    """For the weights and then each state array, every table's shape."""
    shapes = [[(t.rows, t.dim), *optimizer._state_shapes(t.rows, t.dim)] for t in layout.tables]
    return list(zip(*shapes, strict=True))


def weights_gradient_arguments(request: Request, grad: Tensor) -> tuple[Tensor | None, list[int]]:
    if request.weights is None:
        return None, []
    features = [] if request.weight_features is None else (request.weight_features != 0).int().tolist()
    return torch.empty(request.weights, dtype=torch.float32, device=grad.device), features


def _check_storage(tensor: Tensor, name: str, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(f"some {name} are on the device {tensor.device}, and the first table is on {device}")
    allowed = list(PRECISIONS) if name == "weights" else [torch.float32]
    if tensor.dtype not in allowed:
        raise TypeError(f"the {name} must be {' or '.join(map(str, allowed))}, not {tensor.dtype}")
    if not tensor.is_contiguous():
        raise ValueError(f"the {name} must be contiguous; assign their .contiguous()")
    end = (int(tensor.storage_offset()) + tensor.numel()) * tensor.element_size()
    if type(tensor.detach()) is not Tensor or tensor.untyped_storage().nbytes() < end:
        raise ValueError(f"the {name} must be a plain tensor that holds all of its values in this process")
