"""Matrix factorisation in PyTorch, with its tables on two parameter servers.

holdall launch -n 4 -- python examples/parameter_server.py [async]
"""

import os
import sys

import torch

import holdall
import holdall.torch
from holdall import rpc

SERVERS = ["server0", "server1"]
USERS, ITEMS, BATCH, STEPS = 300, 200, 256, 300


def next_batch() -> tuple[torch.Tensor, torch.Tensor]:
    """The ids, feature by feature, and ratings that two hidden tastes explain."""
    users, items = torch.randint(USERS, (BATCH,)), torch.randint(ITEMS, (BATCH,))
    return torch.cat([users, items]), users.sin() * items.cos() + users.cos() * items.sin()


def train() -> None:
    tables = holdall.torch.RemoteEmbeddingTables(
        [holdall.Table(USERS, 8, init_bound=0.1), holdall.Table(ITEMS, 8, init_bound=0.1)],
        holdall.optim.Adagrad(0.1),
        servers=SERVERS,
        mode="async" if "async" in sys.argv else "sync",
    )
    offsets = torch.arange(2 * BATCH + 1)
    upcoming = next_batch()
    for step in range(1, STEPS + 1):
        (ids, ratings), upcoming = upcoming, next_batch()
        users, items = tables(ids, offsets).split(8, dim=1)
        tables.prefetch(upcoming[0], offsets)
        loss = ((users * items).sum(1) - ratings).square().mean()
        loss.backward()
        if step % 100 == 0:
            print(f"{rpc.get_worker_info().name}: step {step}, loss {loss.item():.4f}")


if __name__ == "__main__":
    rank = int(os.environ["RANK"])
    torch.manual_seed(rank)
    if rank < len(SERVERS):
        rpc.init_rpc(SERVERS[rank])
        holdall.ParameterServer()
    else:
        rpc.init_rpc(f"trainer{rank - len(SERVERS)}")
        train()
    rpc.shutdown()
