"""An ordinary TorchRec model, built once on FBGEMM's operators and once after `holdall.compat.install()`."""

import os
from typing import Any

import torch
import torch.distributed as dist

import holdall.compat
from benchmarks.peers.timing import Step
from benchmarks.peers.workloads import Workload
from holdall.torch._tensors import prefer_huge_pages

_NUMBERS = 13


def contenders(workload: Workload, *, whole_model: bool, tuned_peer: bool) -> dict[str, Step]:
    if not dist.is_initialized():
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)  # type: ignore[attr-defined]
    peer = _sharded_model(workload, whole_model)
    holdall.compat.install()
    ours = _sharded_model(workload, whole_model)
    holdall.compat.uninstall()
    if tuned_peer:
        collection = peer.module.sparse_arch.embedding_bag_collection if whole_model else peer.module
        for lookup in collection._lookups:
            for kernel in lookup._emb_modules:
                for tensor in kernel.emb_module.parameters():
                    prefer_huge_pages(tensor)
    return {"Holdall": _step(ours, workload, whole_model), "int64": _step(peer, workload, whole_model)}


def _sharded_model(workload: Workload, whole_model: bool) -> Any:
    import torchrec
    from fbgemm_gpu.split_embedding_configs import EmbOptimType
    from torchrec.distributed import sharding_plan
    from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
    from torchrec.distributed.types import ShardingPlan
    from torchrec.models.dlrm import DLRM

    tables = [
        torchrec.EmbeddingBagConfig(
            name=f"t{i}", feature_names=[f"f{i}"], num_embeddings=rows, embedding_dim=dim
        )
        for i, (rows, dim) in enumerate(zip(workload.rows, workload.dims, strict=True))
    ]
    collection = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
    model = DLRM(collection, _NUMBERS, [64, workload.dims[0]], [128, 64, 1]) if whole_model else collection
    fused = {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "learning_rate": 0.01}
    sharder = EmbeddingBagCollectionSharder(fused_params=fused)
    placements = {table.name: sharding_plan.table_wise(rank=0, compute_kernel="fused") for table in tables}
    plan = sharding_plan.construct_module_sharding_plan(
        collection, placements, sharder, local_size=1, world_size=1, device_type="cpu"
    )
    path = "sparse_arch.embedding_bag_collection" if whole_model else ""
    return torchrec.distributed.DistributedModelParallel(
        model, device=torch.device("cpu"), plan=ShardingPlan({path: plan}), sharders=[sharder]
    )


def _step(model: Any, workload: Workload, whole_model: bool) -> Step:
    import torchrec

    keys = [f"f{i}" for i in range(len(workload.rows))]
    batches = [
        torchrec.KeyedJaggedTensor(keys, ids, offsets=offsets, lengths=offsets.diff())
        for ids, offsets in workload.batches()
    ]
    if not whole_model:
        gradient = torch.randn(workload.batch, sum(workload.dims)) * 0.01
        return lambda number: model(batches[number]).values().backward(gradient)

    numbers, labels = torch.randn(workload.batch, _NUMBERS), torch.rand(workload.batch, 1).round()
    optimizer = torch.optim.SGD(
        [p for name, p in model.named_parameters() if "sparse_arch" not in name], 0.01
    )

    def run(number: int) -> None:
        loss: Any = torch.nn.functional.binary_cross_entropy_with_logits(
            model(numbers, batches[number]), labels
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return run
