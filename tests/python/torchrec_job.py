"""One rank of a TorchRec job that trains on FBGEMM and then on Holdall. Only `main` mentions Holdall."""

import gc
import sys

import torch
import torch.distributed as dist
import torchrec
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import sharding_plan
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingPlan

# One shard of "tiny" is empty. FBGEMM reads past an array's end if such a shard is an operator's last table.
ROWS = {"table": 50, "tiny": 1, "row": 90, "column": 70, "replicated": 20, "sequence": 30}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()

        def config(cls, name):
            return cls(name=name, feature_names=[name], num_embeddings=ROWS[name], embedding_dim=8)

        self.bags = torchrec.EmbeddingBagCollection(
            [config(torchrec.EmbeddingBagConfig, n) for n in list(ROWS)[:5]]
        )
        self.rows = torchrec.EmbeddingCollection([config(torchrec.EmbeddingConfig, "sequence")])
        self.head = torch.nn.Linear(40, 1)

    def forward(self, features):
        sequence = self.rows(features)["sequence"].values()
        return (self.head(self.bags(features).values().tanh()) - 1).square().mean() + sequence.cos().mean()


def train():
    torch.manual_seed(0)
    model = Model()
    fused = [weight for name, weight in model.bags.named_parameters() if "replicated" not in name]
    _apply_optimizer_in_backward(torchrec.optim.RowWiseAdagrad, fused, {"lr": 0.05, "eps": 0.01})
    _apply_optimizer_in_backward(torch.optim.Adagrad, model.rows.parameters(), {"lr": 0.05, "eps": 0.01})
    placements = {
        "bags": {
            "table": sharding_plan.table_wise(rank=1),
            "row": sharding_plan.row_wise(),
            "tiny": sharding_plan.row_wise(),
            "column": sharding_plan.column_wise(ranks=[0, 1]),
            "replicated": sharding_plan.data_parallel(),
        },
        "rows": {"sequence": sharding_plan.row_wise()},
    }
    sharders = {"bags": EmbeddingBagCollectionSharder(), "rows": EmbeddingCollectionSharder()}
    plans = {
        path: sharding_plan.construct_module_sharding_plan(
            getattr(model, path), places, sharders[path], 2, 2, "cpu"
        )
        for path, places in placements.items()
    }
    model = torchrec.distributed.DistributedModelParallel(
        model, device=torch.device("cpu"), plan=ShardingPlan(plans), sharders=list(sharders.values())
    )
    dense = torch.optim.SGD(
        dict(torchrec.optim.optimizers.in_backward_optimizer_filter(model.named_parameters())).values(), 0.1
    )
    torch.manual_seed(dist.get_rank())
    losses = []
    for step in range(10):
        ids = torch.cat([torch.randint(rows, (32,)) for rows in ROWS.values()])
        loss = model(torchrec.KeyedJaggedTensor(list(ROWS), ids, lengths=torch.full((16 * len(ROWS),), 2)))
        dense.zero_grad()
        loss.backward()
        dense.step()
        model.fused_optimizer.step()
        losses.append(loss.detach())
        if step == 5:
            model.load_state_dict(model.state_dict())
            model.fused_optimizer.load_state_dict(model.fused_optimizer.state_dict())
    shards = [
        value.local_shards()[0].tensor if hasattr(value, "local_shards") else value
        for value in model.state_dict().values()
        if not hasattr(value, "local_shards") or value.local_shards()
    ]
    operators = {type(item) for item in gc.get_objects() if type(item).__name__.endswith("BagsCodegen")}
    return [torch.stack(losses), *(shard.clone() for shard in shards)], operators


def main():
    import holdall.compat

    dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=int(sys.argv[1]), world_size=2)
    expected, before = train()
    holdall.compat.install()
    actual, after = train()
    assert [cls.__module__.split(".")[0] for cls in before] == ["fbgemm_gpu"] * 2
    assert [cls.__module__.split(".")[0] for cls in after - before] == ["holdall"] * 2
    assert expected[0][-1] < 0.9 * expected[0][0]
    torch.testing.assert_close(actual, expected)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
