"""The description of a table, and of all tables of an operator."""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Literal

from holdall import _core, optim
from holdall._checks import checked_size
from holdall._config.typecheck import conform

Precision = Literal["fp32", "fp16", "bf16"]
Pooling = Literal["sum", "mean", "none"]
BoundsCheck = Literal["error", "warn", "ignore"]

# So few need no cache, which torch.compile could not follow.
_FEW_TABLES = 16


@dataclasses.dataclass(frozen=True)
class Table:
    """The shape of an embedding table.

    Attributes:
        rows: From 1 to 2**32 - 1.
        dim: The width of a row, from 1 to 65536.
        name: Used in messages, and to ask for the table. Without one it goes by its position.
        precision: How weights are stored. Arithmetic is always in float32.
        init_bound: Weights start uniform in (-init_bound, init_bound).
    """

    rows: int
    dim: int
    _: dataclasses.KW_ONLY
    name: str = ""
    precision: Precision = "fp32"
    init_bound: float = 0.01

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = conform(getattr(self, field.name), field.type, f"a table's {field.name}")
            object.__setattr__(self, field.name, value)
        checked_size(self.rows, "a table's rows")
        checked_size(self.dim, "a table's dim")


def checked_tables(tables: Iterable[Table]) -> tuple[Table, ...]:
    result = (tables,) if isinstance(tables, Table) else tuple(tables)
    names = set()
    for table in result:
        if not isinstance(table, Table):
            raise TypeError(f"each table must be a holdall.Table, not {table!r:.80}")
        if table.name and table.name in names:
            raise ValueError(f"two tables are named {table.name!r}")
        names.add(table.name)
    return result


class _SameTuple:
    """A cache's key. Hashing the tuple itself would visit every table."""

    def __init__(self, tables: tuple[Table, ...]) -> None:
        self.tables = tables

    def __hash__(self) -> int:
        return id(self.tables)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SameTuple) and self.tables is other.tables


def _positions_by_name(tables: Sequence[Table]) -> dict[str, int]:
    positions: dict[str, int] = {}
    for position, table in enumerate(tables):
        if table.name and table.name not in positions:
            positions[table.name] = position
    return positions


@functools.lru_cache(maxsize=256)
def _known_positions(key: _SameTuple) -> dict[str, int]:
    return _positions_by_name(key.tables)


def position_of(table: int | str, tables: Sequence[Table]) -> int:
    """A table's position, given that or its name. In a tuple that it has seen, it takes constant time."""
    if isinstance(table, str):
        if isinstance(tables, tuple) and len(tables) > _FEW_TABLES:
            positions = _known_positions(_SameTuple(tables))
        else:
            positions = _positions_by_name(tables)
        if table not in positions:
            raise ValueError(f"no table is named {table!r}; the names are {list(positions)}")
        return positions[table]
    position = operator.index(table)
    if not -len(tables) <= position < len(tables):
        raise IndexError(f"there is no table {position}: there are {len(tables)}")
    return position % len(tables)


@dataclasses.dataclass(frozen=True)
class Layout:
    """All that fixes an operator, apart from its optimizer."""

    tables: tuple[Table, ...]
    feature_tables: tuple[int, ...]
    pooling: Pooling = "sum"
    bounds_check: BoundsCheck = "error"
    stochastic_rounding: bool = True
    seed: int = 0

    @classmethod
    def of(
        cls, tables: Iterable[Table], feature_tables: Iterable[int | str] | None, **options: object
    ) -> "Layout":
        checked = checked_tables(tables)
        features = list(range(len(checked)) if feature_tables is None else feature_tables)
        if checked and not features:
            raise ValueError("feature_tables is empty; leave it out to have one feature for each table")
        positions = [
            position_of(t, checked) if isinstance(t, str) else checked_size(t, "a feature's table", 32)
            for t in features
        ]
        types = {field.name: field.type for field in dataclasses.fields(cls)}
        settings = {name: conform(value, types[name], name) for name, value in options.items()}
        if not 0 <= settings.get("seed", 0) < 2**64:
            raise ValueError(f"seed must be from 0 to 2**64 - 1, not {settings['seed']}")
        return cls(checked, tuple(positions), **settings)

    @property
    def output_dim(self) -> int:
        """The width of the output."""
        if self.pooling == "none":
            return self.tables[0].dim
        return sum(self.tables[table].dim for table in self.feature_tables)

    def named(self, names: Sequence[str] | None) -> "Layout":
        """With these names for messages. They may repeat, as those of one table's shards do."""
        if not names:
            return self
        pairs = zip(self.tables, names, strict=True)
        return dataclasses.replace(self, tables=tuple(dataclasses.replace(t, name=name) for t, name in pairs))

    def check(self) -> None:
        """Raises what making an operator would."""
        self.make_operator(optim.SGD(), owns_memory=False)

    def make_operator(
        self, optimizer: optim.Optimizer, *, owns_memory: bool, device: str = "cpu"
    ) -> _core.Operator:
        return _core.Operator(self.with_optimizer(optimizer), owns_memory, device)

    def with_optimizer(self, optimizer: optim.Optimizer) -> _core.OperatorLayout:
        if not isinstance(optimizer, optim.Optimizer):
            raise TypeError(f"the optimizer must be like holdall.optim.Adagrad(0.1), not {optimizer!r:.80}")
        return _core.OperatorLayout(
            [(table.name, table.rows, table.dim, table.precision, table.init_bound) for table in self.tables],
            optimizer._fields(),
            self.pooling,
            self.feature_tables,
            self.bounds_check,
            self.stochastic_rounding,
            self.seed,
        )
