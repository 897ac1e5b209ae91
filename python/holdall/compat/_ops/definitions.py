"""The list of operators: for each, its schema and its kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeVar

from holdall.compat._errors import UnsupportedError

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

# Made of PyTorch's own operators, so that gradients and devices come with those.
_COMPOSITE = ("CompositeImplicitAutograd",)


class Definition(NamedTuple):
    #: The schema without the name.
    signature: str
    kernel: Callable[..., Any]
    dispatch_keys: tuple[str, ...]


DEFINITIONS: dict[str, Definition] = {}


def operator(
    signature: str, *, name: str = "", keys: tuple[str, ...] = _COMPOSITE
) -> Callable[[Kernel], Kernel]:
    """Lists a kernel. It needs the schema's defaults, as PyTorch leaves out arguments that have theirs."""

    def add(kernel: Kernel) -> Kernel:
        DEFINITIONS[name or kernel.__name__] = Definition(signature, kernel, keys)
        return kernel

    return add


def _refuse(name: str, signature: str, purpose: str) -> None:
    def kernel(*arguments: Any) -> NoReturn:
        raise UnsupportedError(f"torch.ops.fbgemm.{name}, which {purpose} needs")

    operator(signature, name=name)(kernel)


_refuse(
    "jagged_unique_indices",
    "(Tensor hash_size_cumsum, Tensor hash_size_offsets, Tensor offsets, Tensor indices)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    "use_index_dedup",
)
_refuse(
    "create_zch_buffer",
    "(int size, bool support_evict=False, Device? device=None, bool long_type=False) -> (Tensor, Tensor)",
    "HashZchManagedCollisionModule",
)
_refuse("new_unified_tensor", "(Tensor self, int[] sizes, bool is_host_mapped) -> Tensor", "managed memory")
