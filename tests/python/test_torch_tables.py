import copy
import gc
import io
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

import holdall.torch
from holdall import Table, optim
from holdall.torch import EmbeddingTables
from scenarios import Batch, Scenario, assert_close, run_python

IDS, OFFSETS = torch.tensor([1, 2, 2, 0]), torch.tensor([0, 2, 3, 3, 4])


def small(optimizer=None, **options):
    torch.manual_seed(0)
    tables = [Table(5, 4, name="items", init_bound=1), Table(3, 2, init_bound=1)]
    return EmbeddingTables(tables, optimizer or optim.Adam(0.1), **options)


def train(module, steps=1):
    for _ in range(steps):
        module(IDS, OFFSETS).float().square().sum().backward()


def same(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def build(scenario, optimizer=None, **options):
    tables = [Table(*shape, init_bound=1) for shape in scenario.shapes]
    module = EmbeddingTables(
        tables, optimizer, pooling=scenario.pooling, feature_tables=scenario.features, **options
    )
    return module, [weight.detach().double().requires_grad_() for weight in module.weights]


@pytest.mark.parametrize("seed", range(40))
def test_without_an_optimizer_the_gradients_are_autograds(seed):
    scenario = Scenario(seed)
    scenario.random.shuffle(scenario.features)
    module, twins = build(scenario, sparse=seed % 2 == 1)
    pooled = scenario.pooling != "none"
    batch = scenario.batch(weighted=pooled and scenario.chance(), ranks=3 * (pooled and scenario.chance()))
    weights = None if batch.weights is None else batch.weights.requires_grad_()
    twin_weights = None if weights is None else weights.detach().double().requires_grad_()
    output = module(batch.indices, batch.offsets, weights, batch_sizes=batch.sizes)
    expected = scenario.look_up(twins, batch, twin_weights)
    assert_close(output, expected)
    gradient = scenario.values(*output.shape)
    for _ in range(2):
        output.backward(gradient, retain_graph=True)
        expected.backward(gradient.double(), retain_graph=True)
    for weight, twin in zip(module.weights, twins, strict=True):
        assert weight.grad.is_sparse == module.sparse
        assert_close(weight.grad, twin.grad, 1e-4)
    if weights is not None:
        assert_close(weights.grad, twin_weights.grad)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("accumulate", [False, True])
def test_several_forwards_make_one_step_of_pytorchs_optimizer(seed, accumulate):
    scenario = Scenario(seed)
    module, twins = build(scenario, optim.Adagrad(0.1, eps=0.1), accumulate=accumulate)
    optimizer = torch.optim.Adagrad(twins, 0.1, eps=0.1)
    for _ in range(2):
        losses = []
        for _ in range(scenario.random.choice([1, 3])):
            batch = scenario.batch(weighted=scenario.pooling != "none" and scenario.chance())
            expected = scenario.look_up(twins, batch, batch.weights)
            gradient = scenario.values(*expected.shape)
            expected.backward(gradient.double())
            losses.append((module(batch.indices, batch.offsets, batch.weights) * gradient).sum())
        for loss in losses if accumulate else [sum(losses)]:
            loss.backward()
        for each in (optimizer, module.optimizer):
            each.step()
            each.zero_grad()
    for weight, twin in zip(module.weights, twins, strict=True):
        assert weight.grad is None
        assert_close(weight, twin)
    assert module.optimizer_state.step == 2


@pytest.mark.parametrize("name", sorted(set(optim.__all__) - {"Optimizer"}))
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_four_micro_batches_equal_the_joined_batch(name, precision):
    torch.manual_seed(1)
    whole = EmbeddingTables([Table(900, 16, precision=precision), Table(7, 5)], getattr(optim, name)(0.1))
    parts = copy.deepcopy(whole)
    parts.optimizer.accumulate = True
    for _ in range(2):
        ids, gradient = (
            torch.stack([torch.randint(rows, (400, 3)) for rows in (900, 7)]),
            torch.randn(400, 21),
        )
        whole(ids.flatten(), torch.arange(801) * 3).backward(gradient)
        for some, its_gradient in zip(ids.chunk(4, dim=1), gradient.chunk(4), strict=True):
            parts(some.flatten(), torch.arange(201) * 3).backward(its_gradient)
        assert not same(whole, parts)
        parts.optimizer.step()
        assert same(whole, parts)


def test_zero_grad_forgets_accumulated_gradients():
    module = small(accumulate=True)
    train(module)
    module.optimizer.zero_grad()
    module.optimizer.step()
    assert same(module, small())


def test_no_grad_eval_and_a_failed_backward_change_nothing():
    module = small()
    with torch.no_grad():
        assert not module(IDS, OFFSETS).requires_grad
    with torch.inference_mode():
        module(IDS, OFFSETS)
    module(IDS, OFFSETS)
    with pytest.warns(UserWarning, match="eval"):
        train(module.eval())
    failing = torch.ones(1, requires_grad=True) * 2
    failing.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (failing + module.train()(IDS, OFFSETS).sum()).backward()
    fresh = small()
    assert same(module, fresh)
    train(module)
    train(fresh)
    assert same(module, fresh)


def test_the_rest_of_the_graph_sees_the_rows_before_the_update():
    module, query = small(), torch.ones(4, requires_grad=True)
    before = module.weights[0].detach().clone()
    scores = module.weights[0].detach() @ query
    (scores.sum() + module(IDS, OFFSETS).sum()).backward(retain_graph=True)
    assert_close(query.grad, before.sum(0))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        scores.sum().backward()


def test_inputs_may_be_reused_before_backward_and_a_freed_graph_is_refused():
    module, expected, ids = small(), small(), IDS.clone()
    output = module(ids, OFFSETS)
    ids.zero_()
    output.backward(2 * output.detach())
    train(expected)
    assert same(module, expected)
    with pytest.raises(RuntimeError, match="second time"):
        output.sum().backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_makes_one_step(reentrant):
    module, expected, scale = small(), small(), torch.ones(1, requires_grad=True)
    checkpoint(lambda s: (module(IDS, OFFSETS) * s).square(), scale, use_reentrant=reentrant).sum().backward()
    train(expected)
    assert same(module, expected)


@pytest.mark.parametrize("fused", [False, True])
def test_a_frozen_table_stays(fused):
    module = small() if fused else EmbeddingTables(small().tables, sparse=True)
    before = copy.deepcopy(module)
    module.table_weight("items").requires_grad_(False)
    train(module)
    assert module.weights[0].grad is None
    assert torch.equal(module.weights[0], before.weights[0])
    assert (
        not torch.equal(module.weights[1], before.weights[1]) if fused else module.weights[1].grad.is_sparse
    )
    assert not module.requires_grad_(False)(IDS, OFFSETS).requires_grad


def through_file(thing, **options):
    file = io.BytesIO()
    torch.save(thing, file)
    file.seek(0)
    return torch.load(file, **options)


def through_state_dict(module, *, assign):
    fresh = small(device="meta" if assign else "cpu")
    fresh.load_state_dict(through_file(module.state_dict(), weights_only=True), assign=assign)
    fresh.optimizer.load_state_dict(through_file(module.optimizer.state_dict(), weights_only=True))
    return fresh


@pytest.mark.parametrize(
    "clone",
    [
        copy.deepcopy,
        lambda module: through_file(module, weights_only=False),
        lambda module: through_state_dict(module, assign=False),
        lambda module: through_state_dict(module, assign=True),
        lambda module: copy.deepcopy(module).share_memory(),
    ],
)
def test_a_copy_continues_as_the_original_does(clone):
    module = small()
    train(module, 3)
    module.optimizer.param_groups[0].update(lr=0.3, betas=(0.5, 0.6))
    twin = clone(module)
    train(module)
    assert not same(module, twin)
    train(twin)
    for each in (module, twin):
        each.optimizer.param_groups[0]["lr"] = 0.7
        train(each)
    assert same(module, twin)
    assert twin.state_dict()["optimizer_state.step"] == 5


def test_it_follows_tensors_that_move_or_change_type():
    module, expected = small(), small()
    train(module)
    module.share_memory()
    module.weights[1].data = module.weights[1].data.clone()
    train(module)
    train(expected, 2)
    assert same(module, expected)
    before = copy.deepcopy(module.bfloat16())
    train(module)
    assert not torch.equal(module.weights[0], before.weights[0])
    assert module.optimizer_state.exp_avg_0.dtype == torch.float32
    with pytest.raises(TypeError, match=r"not torch\.float64"):
        train(module.double())


@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5),
        lambda optimizer: torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.2, total_steps=8),
    ],
)
def test_schedulers_drive_it_as_they_drive_sparse_adam(schedule):
    torch.manual_seed(0)
    ours = holdall.torch.EmbeddingBag(5, 4, optimizer=optim.Adam(0.1, eps=1e-12))
    theirs = nn.EmbeddingBag.from_pretrained(ours.weight.detach().clone(), freeze=False, sparse=True)
    optimizer = torch.optim.SparseAdam(theirs.parameters(), 0.1, eps=1e-12)
    schedulers = [schedule(ours.optimizer), schedule(optimizer)]
    for _ in range(6):
        for module in (ours, theirs):
            module(IDS, OFFSETS[:-1]).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            for scheduler in schedulers:
                scheduler.step()
    assert_close(ours.weight, theirs.weight)


def test_the_learning_rate_is_that_of_the_update():
    module, expected = small(), small(optim.Adam(0.5))
    loss = module(IDS, OFFSETS).square().sum()
    module.optimizer.param_groups[0]["lr"] = 0.5
    loss.backward()
    train(expected)
    assert same(module, expected)


def test_autocast():
    module, scorer = small(optim.SGD(1.0)), nn.Linear(1, 1)
    before = module.weights[1].detach().clone()
    with torch.autocast("cpu", torch.bfloat16):
        weights = scorer(torch.ones(4, 1)).squeeze(1)
        output = module(IDS, OFFSETS, weights)
        loss = (output @ torch.ones(6, 1)).sum()
    loss.backward()
    assert (weights.dtype, output.dtype, loss.dtype) == (torch.bfloat16, torch.float32, torch.bfloat16)
    assert_close(module.weights[1][0], before[0] - weights[3].float())
    assert scorer.weight.grad.abs().sum() > 0
    assert small(output_dtype=torch.float16)(IDS, OFFSETS).dtype == torch.float16


@pytest.mark.parametrize(
    ("batch", "error", "message"),
    [
        (Batch(IDS.float(), OFFSETS), TypeError, "indices must hold integers"),
        (Batch(IDS.tolist(), OFFSETS), TypeError, "indices must be a tensor, not list"),
        (Batch(IDS.view(2, 2), OFFSETS), ValueError, "1 axis"),
        (Batch(IDS.to_sparse(), OFFSETS), TypeError, "dense tensor"),
        (Batch(IDS, OFFSETS.to("meta")), ValueError, "offsets is on the device meta"),
        (Batch(IDS, OFFSETS, torch.ones(3)), ValueError, r"per_sample_weights has the shape \(3,\)"),
        (Batch(IDS, OFFSETS, None, [[1, 2], [1]]), ValueError, "2 features x ranks"),
        (Batch(IDS + 3, OFFSETS), IndexError, 'id 5 in bag 0 of feature 0 is outside table "items"'),
    ],
)
def test_a_bad_batch_is_refused(batch, error, message):
    with pytest.raises(error, match=message):
        small()(batch.indices, batch.offsets, batch.weights, batch_sizes=batch.sizes)


def test_other_dtypes_and_strides_are_converted():
    module = small()
    strided = IDS.repeat_interleave(2).to(torch.int16)[::2]
    assert torch.equal(module(strided, OFFSETS.int(), torch.ones(1).double().expand(4)), module(IDS, OFFSETS))


def test_tables_that_cannot_fit_are_refused_and_meta_takes_no_memory():
    huge = [Table(2**32 - 1, 4096)]
    with pytest.raises(ValueError, match="this process may use"):
        EmbeddingTables(huge)
    module = EmbeddingTables(huge, optim.Adam(), device="meta")
    assert module(IDS.to("meta"), OFFSETS.to("meta")).shape == (4, 4096)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch cannot trace")
def test_tracing_is_refused():
    with pytest.raises(NotImplementedError, match=r"torch\.compile"), torch.no_grad():
        torch.jit.trace(small(), (IDS, OFFSETS))


def test_memory_is_freed_without_the_garbage_collector():
    small()  # PyTorch's first optimizer imports more of it, and that keeps the calling frames.
    gc.disable()
    try:
        module = small()
        train(module)
        references = [weakref.ref(module._engine), weakref.ref(module.weights[0])]
        del module
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_distributed_data_parallel_averages_gradients_and_refuses_fused_tables(tmp_path):
    printed = run_python(
        """
        import copy, os, signal, sys, torch, holdall.torch
        import torch.distributed as dist
        from torch.nn.parallel import DistributedDataParallel
        import holdall.compat.fbgemm_gpu.split_table_batched_embeddings_ops_training as ops

        rank = int(os.fork() == 0)
        signal.alarm(200)
        dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=rank, world_size=2)
        for sparse in (False, True):
            bags = holdall.torch.EmbeddingBag(3, 1, sparse=sparse)
            wrapped = DistributedDataParallel(bags)
            wrapped(torch.tensor([[rank]])).sum().backward()
            assert bags.weight.grad.to_dense().flatten().tolist() == [0.5, 0.5, 0]
        fused = holdall.torch.Embedding(3, 1, optimizer=holdall.optim.Adagrad())
        split = ops.SplitTableBatchedEmbeddingBagsCodegen([(3, 4, 3, 0)])
        for tables in (fused, copy.deepcopy(fused), split):
            try:
                DistributedDataParallel(torch.nn.Sequential(tables, torch.nn.Linear(1, 1)))
                sys.exit("it was accepted")
            except RuntimeError as error:
                assert "drift apart" in str(error)
        model = torch.nn.Sequential(fused, torch.nn.Linear(1, 1))
        model._ddp_params_and_buffers_to_ignore = ["0.weight"]
        try:
            DistributedDataParallel(model)
            sys.exit("its state was left to be overwritten")
        except RuntimeError as error:
            assert "0.optimizer_state.sum" in str(error)
        model._ddp_params_and_buffers_to_ignore = [f"0.{name}" for name in fused.state_dict()]
        DistributedDataParallel(model)(torch.tensor([rank])).sum().backward()

        from torch.distributed.fsdp import fully_shard
        try:
            mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
            fully_shard(torch.nn.Sequential(fused), mesh=mesh)(torch.tensor([rank]))
            sys.exit("FSDP was accepted")
        except RuntimeError as error:
            assert "FSDP cannot manage" in str(error)
        dist.barrier()
        if rank == 0:
            print(int(fused.optimizer_state.step), os.wait()[1], flush=True)
        os._exit(0)
        """,
        tmp_path / "rendezvous",
    )
    assert printed.endswith("1 0")


def test_tables_keep_their_order_when_one_is_pruned():
    module = EmbeddingTables([Table(5, 2), Table(5, 2)])
    expected = module(IDS, OFFSETS)
    prune.identity(module.weights, "0")
    assert torch.equal(module(IDS, OFFSETS), expected)
    prune.remove(module.weights, "0")
    assert torch.equal(module(IDS, OFFSETS), expected)


@pytest.mark.parametrize("accumulate", [False, True])
def test_a_table_gets_the_gradients_from_while_it_was_not_frozen(accumulate):
    module, once, twice = (small(optim.SGD(1.0), accumulate=accumulate) for _ in range(3))
    first = module(IDS, OFFSETS).sum()
    module.weights[0].requires_grad_(False)
    (first + module(IDS, OFFSETS).sum()).backward()
    once(IDS, OFFSETS).sum().backward()
    (2 * twice(IDS, OFFSETS)).sum().backward()
    for each in (module, once, twice):
        each.optimizer.step()
    assert_close(module.weights[0], once.weights[0])
    assert_close(module.weights[1], twice.weights[1])


def test_another_modules_failed_update_leaves_nothing_behind():
    module, broken, fresh = small(), small(), small()
    loss = module(IDS, OFFSETS).sum() + broken(IDS, OFFSETS).sum()
    broken.optimizer.param_groups[0]["lr"] = -1
    with pytest.raises(ValueError, match="learning_rate"):
        loss.backward()
    train(module)
    train(fresh)
    assert same(module, fresh)
    with pytest.raises(ValueError, match="not from a fused Adam"):
        module.optimizer.load_state_dict(torch.optim.Adam(module.parameters()).state_dict())


def test_the_weights_gradient_is_refused_once_the_rows_have_changed():
    module = small()
    stale = module(IDS, OFFSETS, torch.ones(4, requires_grad=True))
    train(module)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.sum().backward()
