"""Sharded tables beside DistributedDataParallel.

torchrun --nproc-per-node 2 examples/sharded_tables.py
"""

import torch
import torch.distributed as dist

import holdall.torch

BATCH = 256

dist.init_process_group("gloo")
tables = holdall.torch.ShardedEmbeddingTables(
    [holdall.Table(1_000_000, 32, name="users"), holdall.Table(100, 32, name="items")],
    holdall.optim.RowwiseAdagrad(0.05),
)
head = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(tables.output_dim, 1))
optimizer = torch.optim.Adam(head.parameters(), 0.01)
if dist.get_rank() == 0:
    print(tables.placements)

# Each rank has its own examples.
torch.manual_seed(dist.get_rank())
for step in range(100):
    users, items = torch.randint(1_000_000, (BATCH,)), torch.randint(100, (BATCH,))
    scores = head(tables(torch.cat([users, items]), torch.arange(2 * BATCH + 1))).squeeze(1)
    loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, (items % 2).float())
    optimizer.zero_grad()
    loss.backward()  # also updates the shards, on whichever rank they lie
    optimizer.step()
    if step % 20 == 0 and dist.get_rank() == 0:
        print(f"step {step:2}  loss {loss.item():.4f}")

# PyTorch's Gloo threads can abort a process that exits straight after a backward pass.
dist.barrier()
dist.destroy_process_group()
