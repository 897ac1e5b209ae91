"""One rank of two that takes TorchRec through its features, and saves every result.

Usage: torchrec_alone_job.py fbgemm|holdall RANK FOLDER. With "holdall", FBGEMM is hidden if it is installed.
"""

import importlib.util
import os
import sys
from pathlib import Path

LIBRARY, RANK, FOLDER = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
os.environ |= {"RANK": str(RANK), "LOCAL_RANK": str(RANK), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
if LIBRARY == "holdall":
    if importlib.util.find_spec("fbgemm_gpu"):
        sys.modules["fbgemm_gpu"] = None
    import holdall.compat

    holdall.compat.install()

# ruff: noqa: E402
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
import torchrec
from torchrec.distributed import fbgemm_qcomm_codec as codecs
from torchrec.distributed import sharding_plan as place
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.fused_params import FUSED_PARAM_QUANT_STATE_DICT_SPLIT_SCALE_BIAS
from torchrec.distributed.global_settings import set_propogate_device
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder
from torchrec.distributed.quant_embeddingbag import QuantEmbeddingBagCollectionSharder
from torchrec.distributed.shard import _shard_modules
from torchrec.distributed.types import ShardingEnv, ShardingPlan
from torchrec.inference.modules import quantize_embeddings
from torchrec.modules import mc_modules
from torchrec.modules.mc_embedding_modules import ManagedCollisionEmbeddingBagCollection
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward
from torchrec.quant.embedding_modules import quant_prep_enable_quant_state_dict_split_scale_bias

CPU, ROWS = torch.device("cpu"), 40
PLACES = {
    "table": place.table_wise(rank=1),
    "row": place.row_wise(),
    "column": place.column_wise(ranks=[1, 0]),
    "table_row": place.table_row_wise(host_index=0),
    "grid": place.grid_shard(host_indexes=[0]),
    "replicated": place.data_parallel(),
}


def configs(names, cls=torchrec.EmbeddingBagConfig, dim=16):
    return [cls(name=name, feature_names=[name], num_embeddings=ROWS, embedding_dim=dim) for name in names]


def shard(module, sharder, places, optimizer=torchrec.optim.RowWiseAdagrad):
    fused = [weight for name, weight in module.named_parameters() if "replicated" not in name]
    apply_optimizer_in_backward(
        optimizer, fused, {"lr": 0.1} | ({} if optimizer is torch.optim.SGD else {"eps": 0.01})
    )
    plan = place.construct_module_sharding_plan(module, places, sharder, 2, 2, "cpu")
    return torchrec.distributed.DistributedModelParallel(
        module, device=CPU, plan=ShardingPlan({"": plan}), sharders=[sharder]
    )


def batch(names, step, *, weighted=False, variable=False, ids=ROWS):
    torch.manual_seed(2 * step + RANK)
    # Gloo cannot gather gradients of row-wise shards if the ranks' batch sizes differ.
    sizes = [1 + (step + feature) % 4 if variable else 8 for feature in range(len(names))]
    lengths = torch.randint(4, (sum(sizes),))
    options = {"weights": torch.rand(int(lengths.sum()))} if weighted else {}
    if variable:
        options["stride_per_key_per_rank"] = [[size] for size in sizes]
        options["inverse_indices"] = list(names), torch.stack([torch.randint(size, (8,)) for size in sizes])
    return torchrec.KeyedJaggedTensor(
        list(names), torch.randint(ids, (int(lengths.sum()),)), lengths=lengths, **options
    )


def local(state):
    return {
        name: [part.tensor.clone() for part in value.local_shards()]
        if hasattr(value, "local_shards")
        else value.clone()
        for name, value in state.items()
    }


def train(model, names, steps=range(4), values=lambda output: output.values(), **options):
    outputs = []
    for step in steps:
        output = values(model(batch(names, step, **options)))
        (output - 1).square().sum().backward()
        outputs.append(output.detach())
    return outputs, local(model.state_dict())


def bags(names, optimizer=torchrec.optim.RowWiseAdagrad, *, weighted=False, registry=None):
    torch.manual_seed(0)
    # Two widths make two operators, whose outputs have to be merged.
    tables = configs(names[:1], dim=32) + configs(names[1:])
    module = torchrec.EmbeddingBagCollection(tables, is_weighted=weighted)
    sharder = EmbeddingBagCollectionSharder(qcomm_codecs_registry=registry)
    return shard(module, sharder, {name: PLACES[name] for name in names}, optimizer)


def every_sharding():
    return train(bags(list(PLACES), weighted=True), PLACES, weighted=True)


def variable_batches():
    names = ["table", "row", "column", "table_row"]
    return train(bags(names), names, variable=True)


def narrow_messages():
    config = codecs.QCommsConfig(codecs.CommType.FP16, codecs.CommType.FP16)
    names = ["table", "column"]
    return train(bags(names, registry=codecs.get_qcomm_codecs_registry(config, device=CPU)), names)


def sequences():
    torch.manual_seed(0)
    names = ["table", "row", "column"]
    module = torchrec.EmbeddingCollection(configs(names, torchrec.EmbeddingConfig))
    model = shard(module, EmbeddingCollectionSharder(), {name: PLACES[name] for name in names})
    return train(
        model, names, values=lambda rows: torch.cat([rows[name].to_padded_dense(2) for name in names])
    )


def check_replicated_sequences():
    module = torchrec.EmbeddingCollection(configs(["replicated"], torchrec.EmbeddingConfig))
    model = shard(module, EmbeddingCollectionSharder(), {"replicated": PLACES["replicated"]})
    ids, table = batch(["replicated"], 0), model.state_dict()["embeddings.replicated.weight"]
    torch.testing.assert_close(model(ids)["replicated"].values(), table[ids.values()])


def managed_collision():
    torch.manual_seed(0)
    tables = configs(["row"])
    ids = mc_modules.MCHManagedCollisionModule(
        ROWS, CPU, mc_modules.LFU_EvictionPolicy(), eviction_interval=2, input_hash_size=999
    )
    module = ManagedCollisionEmbeddingBagCollection(
        torchrec.EmbeddingBagCollection(tables), mc_modules.ManagedCollisionCollection({"row": ids}, tables)
    )
    # FBGEMM cannot evict on the CPU with row-wise Adagrad.
    model = shard(
        module, ManagedCollisionEmbeddingBagCollectionSharder(), {"row": PLACES["row"]}, torch.optim.SGD
    )
    return train(model, ["row"], range(6), lambda output: output[0].values(), ids=999)


def resumed(optimizer=torchrec.optim.RowWiseAdagrad):
    names, path = ["table", "row", "column"], FOLDER / f"{LIBRARY}-{optimizer.__name__}"
    first, second = bags(names, optimizer), bags(names, optimizer)
    train(first, names)
    saved, loaded = (
        {"model": m.state_dict(), "optimizer": m.fused_optimizer.state_dict()} for m in (first, second)
    )
    checkpoint.save(saved, checkpoint_id=path)
    checkpoint.load(loaded, checkpoint_id=path)
    second.load_state_dict(loaded["model"])
    second.fused_optimizer.load_state_dict(loaded["optimizer"])
    results = [train(model, names, [4, 5]) for model in (first, second)]
    torch.testing.assert_close(*results, rtol=0, atol=0)
    return results[0]


def check_adam_state_without_a_count():
    """The steps of docs/fbgemm.md for a checkpoint of FBGEMM's Adam."""
    names = ["table", "row"]
    first, second = bags(names, torch.optim.Adam), bags(names, torch.optim.Adam)
    train(first, names)
    second.load_state_dict(first.state_dict())
    written, saved = (
        {
            name: {key: value for key, value in state.items() if not key.endswith(".iter")}
            for name, state in model.fused_optimizer.state_dict()["state"].items()
        }
        for model in (first, second)
    )
    checkpoint.save(written, checkpoint_id=FOLDER / "without-a-count")
    checkpoint.load(saved, checkpoint_id=FOLDER / "without-a-count")
    fresh = second.fused_optimizer.state_dict()["state"]
    second.fused_optimizer.load_state_dict({"state": {name: fresh[name] | saved[name] for name in fresh}})
    second.fused_optimizer.set_optimizer_step(4)
    torch.testing.assert_close(train(second, names, [4]), train(first, names, [4]), rtol=0, atol=0)


def quantised():
    set_propogate_device(True)  # Otherwise TorchRec puts quantised shards on CUDA.
    names, results = ["table", "row"], []
    for dtype in (torch.qint8, torch.quint4x2):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torchrec.EmbeddingBagCollection(configs(names)))
        quant_prep_enable_quant_state_dict_split_scale_bias(model[0])
        model = quantize_embeddings(model, dtype, inplace=False)
        results.append(model(batch(names, 0)).values())
        sharder = QuantEmbeddingBagCollectionSharder({FUSED_PARAM_QUANT_STATE_DICT_SPLIT_SCALE_BIAS: True})
        places = {"table": place.table_wise(1), "row": place.row_wise()}
        plan = place.construct_module_sharding_plan(model[0], places, sharder, 2, 2, "cpu")
        state = model.state_dict()
        model = _shard_modules(model, ShardingEnv.from_local(2, 0), CPU, ShardingPlan({"0": plan}), [sharder])
        model.load_state_dict(state)
        torch.testing.assert_close(model(batch(names, 0)).values(), results[-1])
    return results


def main():
    dist.init_process_group("gloo", f"file://{FOLDER}/{LIBRARY}-rendezvous", rank=RANK, world_size=2)
    jobs = every_sharding, variable_batches, narrow_messages, sequences, managed_collision, resumed, quantised
    results = {job.__name__: job() for job in jobs}
    if LIBRARY == "holdall":  # FBGEMM has none of these on the CPU.
        resumed(torch.optim.Adam)
        check_adam_state_without_a_count()
        check_replicated_sequences()
    assert ("fbgemm_gpu_py" in Path("/proc/self/maps").read_text()) == (LIBRARY == "fbgemm")
    torch.save(results, FOLDER / f"{LIBRARY}-{RANK}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
