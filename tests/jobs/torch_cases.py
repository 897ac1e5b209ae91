"""PyTorch's tensors and the sharded module, on three ranks. One process of plain PyTorch is the oracle."""

import functools
import io
import itertools
import os

import distant_loops
import pytest
import torch
from torch import nn
from torch.distributed import checkpoint
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

import holdall.distributed as dist
import holdall.torch
from holdall import Placement, Table, optim, rpc
from holdall.torch.checkpoint import ReshardingPlanner

CASES = []
TABLES = [Table(rows, 6, name=f"t{rows}") for rows in (50, 41, 7, 3)]
KINDS = ["table", "row", "column", "replicated"]


def case(function):
    CASES.append(function)
    return function


@case
def tensors_of_every_kind_cross(world):
    for dtype in (torch.bool, torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.complex64):
        ours, theirs = (torch.full((2, 3), world.rank()).to(dtype) for _ in range(2))
        dist.all_reduce(ours)
        torch.distributed.all_reduce(theirs)
        assert torch.equal(ours, theirs)
    dist.broadcast(weight := nn.Parameter(torch.tensor(float(world.rank()))), 2)
    assert weight.item() == 2
    matrix = torch.arange(6.0).view(2, 3)
    op = dist.P2POp(dist.isend, matrix.T, world.rank())
    assert f"group_dst={world.rank()}, shape=[3, 2], dtype=float32)" in repr(op)
    dist.batch_isend_irecv([op])
    with pytest.raises(ValueError, match="not contiguous"):
        dist.recv(torch.empty(2, 3).T, world.rank())
    dist.recv(received := torch.empty(3, 2), world.rank())
    assert torch.equal(received, matrix.T)
    with pytest.raises(ValueError, match="device meta"):
        dist.all_reduce(torch.empty(1, device="meta"))


def bags_of(rank, step):
    """For each table its ids and their bags' lengths. The last rank's batch is empty in one step."""
    generator = torch.Generator().manual_seed(10 * step + rank)
    lengths = torch.randint(5, (len(TABLES), 0 if (rank, step) == (2, 1) else 8 + rank), generator=generator)
    return [
        (torch.randint(t.rows, (int(n.sum()),), generator=generator), n)
        for t, n in zip(TABLES, lengths, strict=True)
    ]


def offsets_of(lengths):
    return torch.cat([torch.zeros(1, dtype=torch.int64), lengths.cumsum(0)])


def batch_of(bags):
    ids, lengths = zip(*bags, strict=True)
    return torch.cat(ids), offsets_of(torch.cat(lengths))


class Whole(nn.Module):
    def __init__(self, tables, head):
        super().__init__()
        self.tables, self.head = tables, head

    def forward(self, *batch):
        return self.head(self.tables(*batch))


def loss_of(scores):
    return (scores - 1).square().sum() / 8


@case
def training_matches_one_process_beside_and_inside_ddp(world):
    optimizers = [
        (optim.SGD(0.1), torch.optim.SGD, {}, 1e-5),
        (optim.Adagrad(0.1, eps=1e-3), torch.optim.Adagrad, {"eps": 1e-3}, 1e-4),
    ]
    for is_inside, pooling, (fused, plain, options, tolerance) in itertools.product(
        (False, True), ("sum", "mean"), optimizers
    ):
        torch.manual_seed(world.rank())
        tables = holdall.torch.ShardedEmbeddingTables(TABLES, fused, sharding=KINDS, pooling=pooling)
        assert [placement.kind for placement in tables.placements] == KINDS
        head = nn.Linear(tables.output_dim, 1)
        model = (
            DistributedDataParallel(Whole(tables, head))
            if is_inside
            else Whole(tables, DistributedDataParallel(head))
        )
        bags = [
            nn.EmbeddingBag.from_pretrained(
                tables.full_weight(t.name), freeze=False, mode=pooling, include_last_offset=True
            )
            for t in TABLES
        ]
        own_head = nn.Linear(tables.output_dim, 1)
        own_head.load_state_dict(head.state_dict())
        steppers = [
            torch.optim.SGD(model.parameters(), 0.05),
            torch.optim.SGD(own_head.parameters(), 0.05),
            plain([bag.weight for bag in bags], 0.1, **options),
        ]
        for step in range(4):
            loss_of(model(*batch_of(bags_of(world.rank(), step)))).backward()
            for rank in range(world.size()):
                pooled = [
                    bag(ids, offsets_of(lengths))
                    for bag, (ids, lengths) in zip(bags, bags_of(rank, step), strict=True)
                ]
                (loss_of(own_head(torch.cat(pooled, 1))) / world.size()).backward()
            for stepper in steppers:
                stepper.step()
                stepper.zero_grad()
        for table, bag in zip(TABLES, bags, strict=True):
            torch.testing.assert_close(tables.full_weight(table.name), bag.weight, rtol=0, atol=tolerance)
        torch.testing.assert_close(head.weight, own_head.weight, rtol=0, atol=tolerance)


@case
def clipping_scaling_and_skipping_match_one_process(world):
    shapes = [Table(*shape) for shape in distant_loops.SHAPES]
    sharded = functools.partial(holdall.torch.ShardedEmbeddingTables, shapes, optim.SGD(0.1), sharding=KINDS)
    for as_view in (False, True):
        wrap = functools.partial(DistributedDataParallel, gradient_as_bucket_view=as_view)
        distant_loops.check(sharded, distant_loops.fixed_rows, world.rank(), world.size(), wrap)
    shapes = [Table(40, 6)] * 4
    distant_loops.check(
        lambda: distant_loops.with_first_ids(
            holdall.torch.OpenEmbeddingTables(shapes, optim.SGD(0.1), sharding=KINDS)
        ),
        distant_loops.open_rows,
        world.rank(),
        world.size(),
    )


class Sometimes(Whole):
    def forward(self, is_used, *batch):
        return super().forward(*batch) if is_used else self.head(torch.ones(1, self.tables.output_dim))


@case
def a_gradient_is_clipped_behind_bucket_views_and_a_sharded_optimizer(world):
    results = []
    for is_plain in (True, False):
        torch.manual_seed(0)
        tables = holdall.torch.ShardedEmbeddingTables(TABLES, optim.SGD(0.1), sharding=KINDS)
        model = DistributedDataParallel(
            Sometimes(tables, nn.Linear(tables.output_dim, 1)),
            find_unused_parameters=True,
            gradient_as_bucket_view=not is_plain,
        )
        weights = list(model.parameters())
        optimizer = (
            torch.optim.SGD(weights, 0.1)
            if is_plain
            else ZeroRedundancyOptimizer(weights, torch.optim.SGD, lr=0.1)
        )
        for step in range(3):
            for is_used in (True, False):
                loss_of(model(is_used, *batch_of(bags_of(world.rank(), step)))).backward()
            nn.utils.clip_grad_norm_(weights, 0.1)
            optimizer.step()
            model.zero_grad()
        results.append([tables.full_weight(table) for table in range(len(TABLES))])
    torch.testing.assert_close(*results)


@case
def averaging_the_tables_gradient_by_hand_is_refused(world):
    tables = holdall.torch.ShardedEmbeddingTables(TABLES, optim.SGD(0.1), accumulate=True)
    tables(*batch_of(bags_of(world.rank(), 0))).sum().backward()
    with pytest.raises(NotImplementedError, match="combined already"):
        torch.distributed.all_reduce(tables.anchor.grad)


@case
def each_rank_resumes_from_its_own_state_dict(world):
    def make(sharding):
        return holdall.torch.ShardedEmbeddingTables(TABLES, optim.Adam(0.1), sharding=sharding)

    def step(tables, number):
        loss_of(tables(*batch_of(bags_of(world.rank(), number)))).backward()

    first = make(KINDS)
    step(first, 0)
    torch.save(first.state_dict(), saved := io.BytesIO())
    state = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
    second = make(first.placements)
    second.load_state_dict(state)
    for tables in (first, second):
        step(tables, 2)
    for table in range(len(TABLES)):
        assert torch.equal(first.full_weight(table), second.full_weight(table))
    with pytest.raises(ValueError, match="holds other shards"):
        make("row").load_state_dict(state)


@case
def a_distributed_checkpoint_holds_every_shard(world):
    first, second = (
        holdall.torch.ShardedEmbeddingTables(TABLES, optim.Adam(0.1), sharding=KINDS, seed=seed)
        for seed in (1, 2)
    )
    loss_of(first(*batch_of(bags_of(world.rank(), 0)))).backward()
    checkpoint.save(first.state_dict(), checkpoint_id=os.environ["FOLDER"])
    checkpoint.load(state := second.state_dict(), checkpoint_id=os.environ["FOLDER"])
    second.load_state_dict(state)
    for tables in (first, second):
        loss_of(tables(*batch_of(bags_of(world.rank(), 1)))).backward()
    for table in range(len(TABLES)):
        assert torch.equal(first.full_weight(table), second.full_weight(table))


@case
def a_distributed_checkpoint_loads_on_other_ranks_and_placements(world):
    def model_of(optimizer, seed, sharding, tables=TABLES):
        torch.manual_seed(seed)
        sparse = holdall.torch.ShardedEmbeddingTables(tables, optimizer, sharding=sharding, seed=seed)
        return nn.ModuleDict({"tables": sparse, "head": nn.Linear(2, 2)})

    def step(model, number):
        loss_of(model.tables(*batch_of(bags_of(world.rank(), number)))).backward()

    def load(model):
        checkpoint.load({"model": model}, checkpoint_id=folder, planner=ReshardingPlanner())

    pair = [Placement("row", [2, 0])] * 4
    for optimizer, plans in [
        (
            optim.Adam(0.1),
            ["row", "column", pair, KINDS, [Placement("column", [1, 0])] * 4, "table", "replicated"],
        ),
        (optim.RowwiseAdagrad(0.1), ["row", pair, "row", [Placement("table", [1])] * 4]),
    ]:
        for number, (before, after) in enumerate(itertools.pairwise(plans)):
            folder = f"{os.environ['FOLDER']}/{type(optimizer).__name__}{number}"
            first, second = model_of(optimizer, 1, before), model_of(optimizer, 2, after)
            step(first, 0)
            checkpoint.save({"model": first}, checkpoint_id=folder)
            load(second)
            assert torch.equal(first.head.weight, second.head.weight)
            # The second step shows that the optimizer's state came along.
            for tolerance in (0, 1e-6):
                for table in range(len(TABLES)):
                    weights = (model.tables.full_weight(table) for model in (first, second))
                    torch.testing.assert_close(*weights, rtol=0, atol=tolerance)
                step(first, 1)
                step(second, 1)

    for optimizer, tables, message in [
        (optim.SGD(), TABLES, "another optimizer"),
        (optim.Adagrad(0.1), TABLES, "another optimizer"),
        (optim.RowwiseAdagrad(0.1), [Table(table.rows, 4) for table in TABLES], "shape"),
        (optim.RowwiseAdagrad(0.1), [Table(table.rows + 1, 6) for table in TABLES], "shape"),
    ]:
        with pytest.raises(checkpoint.CheckpointException, match=message):
            load(model_of(optimizer, 3, "table", tables))


@case
def shards_are_the_stated_parts_of_the_whole(world):
    placements = [
        Placement("table", [1]),
        Placement("row", [2, 0]),
        Placement("column", [0, 1]),
        Placement("replicated"),
    ]
    tables = holdall.torch.ShardedEmbeddingTables(
        TABLES, optim.SGD(), sharding=placements, group=torch.distributed.group.WORLD
    )
    for table, placement in zip(TABLES, placements, strict=True):
        whole = torch.arange(table.rows * table.dim, dtype=torch.float32).view(table.rows, -1)
        tables.load_full_weight(table.name, whole)
        assert torch.equal(tables.full_weight(table.name, 1, 2), whole[1:3])
        shard = tables.shard(table.name)
        assert (shard is not None) == (not placement.ranks or world.rank() in placement.ranks)
        if shard is not None:
            assert torch.equal(
                tables.shard_tensors(table.name)["weight"], whole[shard.rows][:, shard.columns]
            )


@case
def weights_of_ids_get_their_gradient_and_eval_updates_nothing(world):
    tables = holdall.torch.ShardedEmbeddingTables(TABLES, optim.SGD(), sharding=KINDS)
    bags = bags_of(world.rank(), 0)
    indices, offsets = batch_of(bags)
    rows = torch.cat([tables.full_weight(table)[ids] for table, (ids, _) in enumerate(bags)])
    weights = torch.ones(len(indices), requires_grad=True)
    tables(indices, offsets, weights).sum().backward()
    torch.testing.assert_close(weights.grad, rows.sum(1))
    assert torch.equal(tables.eval()(indices, offsets), tables(indices, offsets))
    with pytest.raises(IndexError, match="rank 1: id 99"):
        tables(indices.clone().fill_(99 if world.rank() == 1 else 0), offsets)


@case
def float_ids_on_one_rank_fail_on_all(world):
    tables = holdall.torch.ShardedEmbeddingTables([holdall.Table(9, 2)], holdall.optim.SGD(1), sharding="row")
    ids, offsets = torch.tensor([4]), torch.tensor([0, 1])
    with pytest.raises((TypeError, ValueError), match="indices"):
        tables(ids.float() if world.rank() == 1 else ids, offsets)
    assert torch.equal(tables(ids, offsets), tables.full_weight(0)[ids])


@case
def open_tables_learn_what_one_process_does(world):
    def make(seed=3, **options):
        shapes = [Table(200, 6, init_bound=1)] * 4
        optimizer = optim.Adagrad(0.1, eps=0.1)
        return holdall.torch.OpenEmbeddingTables(
            shapes, optimizer, id_type=str, min_count=2, seed=seed, **options
        )

    def step(tables, number, ranks):
        ids = [f"{(number + rank) * (table + 3) % 17}" for table in range(4) for rank in ranks]
        output = tables(ids, torch.arange(len(ids) + 1))
        (output - 1).square().sum().backward()
        return output.detach()

    alone, tables, loaded = make(), *(make(seed, sharding=KINDS, average_gradients=False) for seed in (3, 4))
    for number in range(30):
        if number == 20:
            loaded.load_state_dict(tables.state_dict())
            tables = loaded
        torch.testing.assert_close(
            step(tables, number, [world.rank()])[0], step(alone, number, range(3))[world.rank()]
        )
    with pytest.raises((TypeError, ValueError), match="valid str"):
        tables([None if world.rank() == 1 else "a"], torch.tensor([0, 1, 1, 1, 1]))
    with pytest.raises(ValueError, match="vectors and load_vectors"):
        alone.load_state_dict(tables.state_dict())
    moved = make(sharding="row")
    for table in range(4):
        moved.load_vectors(table, *tables.vectors(table))
    torch.testing.assert_close(*(its(["1", "5", "5", "16"], torch.arange(5)) for its in (moved, alone)))
    with pytest.raises(RuntimeError, match="cannot replicate"):
        DistributedDataParallel(alone)


@case
def trainers_of_a_parameter_server_clip_and_skip_together(world):
    rpc.init_rpc(f"w{world.rank()}", rpc.BackendType.PROCESS_GROUP)
    names, shapes = map(str, itertools.count()), [Table(*shape) for shape in distant_loops.SHAPES]

    def remote():
        return holdall.torch.RemoteEmbeddingTables(shapes, optim.SGD(0.1), servers="w2", name=next(names))

    def rows(tables):
        tables.barrier()
        return distant_loops.fixed_rows(tables)

    server = holdall.ParameterServer() if world.rank() == 2 else None
    if server is None:
        distant_loops.check(remote, rows, world.rank(), 2)
    rpc.shutdown()
