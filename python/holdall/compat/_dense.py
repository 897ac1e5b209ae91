"""FBGEMM's operator without an optimizer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from holdall.compat._arguments import cuda_or_meta
from holdall.compat._engines import GradientsEngine
from holdall.compat._errors import ArgumentError, UnsupportedError
from holdall.compat._operator import FlatOperator, starts_of
from holdall.compat.fbgemm_gpu.split_embedding_configs import SparseType
from holdall.compat.fbgemm_gpu.tbe.config import PoolingMode
from holdall.torch._tensors import allocate


class DenseTableBatchedEmbeddingBagsCodegen(FlatOperator):
    """Tables, given as `(rows, dim)`, in one flat parameter `weights` with an ordinary gradient."""

    def __init__(
        self,
        embedding_specs: Sequence[tuple[int, int]],
        feature_table_map: Sequence[int] | None = None,
        weights_precision: SparseType = SparseType.FP32,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        use_cpu: bool = False,
        output_dtype: SparseType = SparseType.FP32,
        use_mtia: bool = False,
    ) -> None:
        super().__init__()
        if use_mtia:
            raise UnsupportedError("use_mtia=True")
        try:
            device = torch.device("cpu") if use_cpu else cuda_or_meta(None)
        except ArgumentError as error:
            raise ArgumentError(f"{error}; for the CPU, pass use_cpu=True") from None
        layout = self._describe(
            embedding_specs,
            feature_table_map,
            weights_precision=weights_precision,
            pooling_mode=pooling_mode,
            output_dtype=output_dtype,
            device=device,
        )
        self.use_cpu = use_cpu
        self._engine = GradientsEngine(layout, flat=True)
        self.embedding_specs = embedding_specs
        self.weights_physical_offsets = starts_of([(table.rows, table.dim) for table in layout.tables])
        (weights,) = allocate([((self.weights_physical_offsets[-1],), self._dtype)], device)
        # FBGEMM draws float32 values whatever the precision, and the same seed should give the same tables.
        is_float32 = self._dtype == torch.float32
        self.weights = nn.Parameter(
            weights.normal_() if is_float32 else weights.copy_(torch.randn(weights.shape, device=device))
        )
        self._register_description("weights_offsets", self._by_feature(self.weights_physical_offsets))

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        batch_size_per_feature_per_rank: Sequence[Sequence[int]] | None = None,
    ) -> Tensor:
        """As the split operator's."""
        output = self._look_up(
            [self.weights],
            indices,
            offsets,
            per_sample_weights,
            feature_requires_grad,
            batch_size_per_feature_per_rank,
        )
        return self._narrowed(output)

    def _flat_weights(self) -> Tensor:
        return self.weights
