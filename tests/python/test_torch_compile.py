import copy

import pytest
import torch
import torch._inductor.config
from torch import nn

import holdall.compat.fbgemm_gpu.split_table_batched_embeddings_ops_training as ops
import holdall.torch
from holdall import Table, optim
from scenarios import assert_close


@pytest.fixture(autouse=True)
def no_graphs_from_earlier_code():
    with torch._inductor.config.patch(fx_graph_cache=False):
        yield


def split_operator():
    operator = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(9, 4, 3, 0)], optimizer=ops.OptimType.ADAM, eps=0.1
    )
    operator.init_embedding_weights_uniform(-1, 1)
    return operator


def tables(*arguments, **options):
    return holdall.torch.EmbeddingTables([Table(9, 4, init_bound=1)], *arguments, **options)


def bags(**options):
    return holdall.torch.EmbeddingBag(9, 4, mode="sum", include_last_offset=True, **options)


class Model(nn.Module):
    def __init__(self, tables):
        super().__init__()
        self.tables, self.weights, self.head = tables, nn.Embedding(9, 1), nn.Linear(4, 1)

    def forward(self, ids, offsets):
        # With max_norm the second lookup changes rows in place, so as in torch.nn the first cannot keep them.
        learns_weights = getattr(self.tables, "max_norm", None) is None
        weights = self.weights(ids).squeeze(1)
        weighted = self.tables(ids, offsets, weights if learns_weights else weights.detach())
        return self.head(weighted.sin() * self.tables(ids.flip(0), offsets)).square().sum()


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: tables(optim.Adam(0.1, eps=0.1)), {"fullgraph": True}),
        (
            lambda: tables(optim.Adam(0.1, eps=0.1), accumulate=True),
            {"fullgraph": True, "backend": "aot_eager"},
        ),
        (tables, {"fullgraph": True, "backend": "aot_eager"}),
        (lambda: tables(sparse=True), {"backend": "aot_eager"}),
        (lambda: bags(optimizer=optim.SGD(0.1)), {"fullgraph": True, "backend": "aot_eager"}),
        (lambda: bags(optimizer=optim.SGD(0.1), padding_idx=2), {"backend": "aot_eager"}),
        (lambda: bags(optimizer=optim.SGD(0.1), max_norm=1.0), {"backend": "aot_eager"}),
        (split_operator, {"fullgraph": True, "backend": "aot_eager"}),
        (
            lambda: ops.DenseTableBatchedEmbeddingBagsCodegen([(9, 4)], use_cpu=True),
            {"fullgraph": True, "backend": "aot_eager"},
        ),
    ],
)
def test_a_compiled_model_trains_as_an_eager_one(make, options):
    torch.compiler.reset()
    torch.manual_seed(0)
    eager = Model(make())
    model = copy.deepcopy(eager)
    before = copy.deepcopy(model.tables.state_dict())
    compiled = torch.compile(model, **options)
    for size in (5, 5, 8, 11):
        batch = torch.randint(9, (2 * size,)), torch.arange(size + 1) * 2
        losses = [each(*batch) for each in (eager, compiled)]
        assert_close(*losses, 1e-4)
        for each, loss in zip((eager, model), losses, strict=True):
            loss.backward()
            torch.optim.SGD(each.parameters(), 0.01).step()
            each.zero_grad()
            if isinstance(getattr(each.tables, "optimizer", None), holdall.torch.FusedOptimizer):
                each.tables.optimizer.step()
                each.tables.optimizer.param_groups[0]["lr"] /= 2
    with torch.no_grad():
        assert_close(compiled(*batch), eager(*batch), 1e-4)
    for name, value in eager.state_dict().items():
        assert_close(model.state_dict()[name], value, 1e-4)
    assert not all(map(torch.equal, before.values(), model.tables.state_dict().values()))


def test_an_update_reaches_weights_that_the_graph_has_changed():
    class Halving(nn.Module):
        def __init__(self):
            super().__init__()
            self.rows = holdall.torch.Embedding(2, 1, _weight=torch.ones(2, 1), optimizer=optim.SGD(1.0))

        def forward(self, ids):
            with torch.no_grad():
                self.rows.weight.mul_(0.5)
            return self.rows(ids).sum()

    model = Halving()
    torch.compile(model, backend="aot_eager", fullgraph=True)(torch.tensor([1])).backward()
    assert model.rows.weight.flatten().tolist() == [0.5, -0.5]


@pytest.mark.parametrize("make", [lambda: tables(optim.Adam(0.1, eps=0.1), accumulate=True), split_operator])
@pytest.mark.filterwarnings("error:Dynamo does not know")
def test_a_whole_training_step_may_be_compiled(make):
    def step(model, *batch):
        model(*batch).backward()
        if isinstance(model.tables, holdall.torch.EmbeddingTables):
            model.tables.optimizer.step()

    torch.compiler.reset()
    eager = Model(make())
    model, compiled = copy.deepcopy(eager), torch.compile(step, backend="aot_eager")
    for _ in range(3):
        batch = torch.randint(9, (6,)), torch.arange(4) * 2
        step(eager, *batch)
        compiled(model, *batch)
    for name, value in eager.state_dict().items():
        assert_close(model.state_dict()[name], value, 1e-4)


@pytest.mark.parametrize("make", [lambda: tables(optim.SGD(1.0)), split_operator])
def test_two_identical_lookups_both_count(make):
    def twice(module):
        batch = torch.tensor([1, 2]), torch.tensor([0, 2])
        return (module(*batch) + module(*batch)).sum()

    torch.compiler.reset()
    eager = make()
    module = copy.deepcopy(eager)
    twice(eager).backward()
    torch.compile(twice, backend="aot_eager", fullgraph=True)(module).backward()
    torch.testing.assert_close(module.state_dict(), eager.state_dict())
