"""The split operator's lesser arguments and methods."""

import copy
import pickle

import fbgemm_gpu.split_table_batched_embeddings_ops_training as theirs
import pytest
import torch
from torch.testing import assert_close

import holdall.compat.fbgemm_gpu.split_table_batched_embeddings_ops_training as ours

SHAPES = [(5, 4), (3, 8)]
IDS, OFFSETS = torch.tensor([1, 4, 1, 2, 0]), torch.tensor([0, 1, 3, 3, 5])
# Two features on two ranks, for the same four bags.
SIZES = [[1, 2], [0, 1]]


def made(ops=ours, optimizer="EXACT_SGD", shapes=SHAPES, place=("HOST", "CPU"), **options):
    specs = [(*shape, ops.EmbeddingLocation[place[0]], ops.ComputeDevice[place[1]]) for shape in shapes]
    operator = ops.SplitTableBatchedEmbeddingBagsCodegen(
        specs, optimizer=ops.OptimType[optimizer], learning_rate=0.5, **options
    )
    if "preallocated_host_buffers" not in options:
        torch.manual_seed(0)
        operator.init_embedding_weights_uniform(-1, 1)
    return operator


def step(operator, ids=IDS, offsets=OFFSETS):
    (operator(ids, offsets) - 3).square().sum().backward()
    return operator.split_embedding_weights()


@pytest.mark.parametrize("optimizer", ["ADAM", "PARTIAL_ROWWISE_ADAM", "LAMB", "PARTIAL_ROWWISE_LAMB"])
def test_the_optimizer_state_is_enough_to_resume(optimizer):
    first, second = made(optimizer=optimizer), made(optimizer=optimizer)
    for _ in range(5):
        step(first)
    second.weights_host.detach().copy_(first.weights_host)
    for saved, state in zip(first.get_optimizer_state(), second.get_optimizer_state(), strict=True):
        assert list(state) == ["exp_avg", "exp_avg_sq", "iter"]
        for name, tensor in state.items():
            tensor.copy_(saved[name])
    assert_close(step(second), step(first), rtol=0, atol=0)


def test_moments_without_their_count_of_updates_are_refused():
    first, second = made(optimizer="ADAM"), made(optimizer="ADAM")
    step(first)
    for name in ("weights_host", "momentum1_host", "momentum2_host"):
        getattr(second, name).detach().copy_(getattr(first, name))
    with pytest.raises(ValueError, match="call set_optimizer_step"):
        step(second)
    second.set_optimizer_step(1)
    assert_close(step(second), step(first), rtol=0, atol=0)


def test_preallocated_buffers_are_used_as_they_are():
    results = []
    for ops in (ours, theirs):
        arena = torch.linspace(0.5, 1, 60)
        buffers = {"weights": arena[4:48], "momentum1": arena[48:56]}
        step(made(ops, "EXACT_ROWWISE_ADAGRAD", preallocated_host_buffers=buffers))
        results.append(arena)
    assert_close(*results)
    assert results[0][8] > 0.6


@pytest.mark.parametrize(
    ("buffers", "message"),
    [
        ({"momentum2": torch.zeros(8)}, "has only"),
        ({"weights": torch.zeros(43)}, "shape"),
        ({"weights": torch.zeros(44).half()}, "dtype"),
        ({"weights": torch.zeros(44, device="meta")}, "device"),
        ({"weights": torch.zeros(88)[::2]}, "contiguous"),
        (dict.fromkeys(["weights", "momentum1"], torch.zeros(44)), "same memory"),
    ],
)
def test_a_wrong_buffer_is_refused(buffers, message):
    with pytest.raises(AssertionError, match=message):
        made(optimizer="EXACT_ADAGRAD", preallocated_host_buffers=buffers)


def test_a_reset_clears_rows_and_state_of_the_named_tables():
    operator = made(optimizer="EXACT_ROWWISE_ADAGRAD", feature_table_map=[0, 0, 1])
    step(operator, torch.tensor([1, 4, 2, 0]), torch.tensor([0, 1, 2, 4]))
    arrays = [operator.split_embedding_weights(), [state for (state,) in operator.split_optimizer_states()]]
    expected = copy.deepcopy(arrays)
    rows, offsets = torch.tensor([2, 4, 3]), torch.tensor([0, 1, 3])
    for tables, runs in (([0, 1], [1, 1]), ([2], [0]), ([0], [2])):
        with pytest.raises(IndexError):
            operator.reset_embedding_weight_momentum(rows, offsets, torch.tensor(tables), torch.tensor(runs))
    assert_close(arrays, expected)
    operator.reset_embedding_weight_momentum(rows, offsets, torch.tensor([0, 1]), torch.tensor([1, 0]))
    for first, second in expected:
        first[3:], second[2] = 0, 0
    assert_close(arrays, expected)


def test_other_optimizers_reset_nothing_as_in_fbgemm():
    arguments = IDS[:1], OFFSETS[:2], OFFSETS[:1], OFFSETS[:1]
    operator, real = made(), made(theirs)
    real.reset_embedding_weight_momentum(*arguments)
    with pytest.warns(UserWarning, match="no effect with optimizer=EXACT_SGD"):
        operator.reset_embedding_weight_momentum(*arguments)
    assert_close(operator.weights_host, real.weights_host)


@pytest.mark.parametrize("mode", ["WARNING", "IGNORE", "NONE"])
@pytest.mark.parametrize("sizes", [None, SIZES])
@pytest.mark.parametrize("offsets", [OFFSETS, torch.tensor([0, 2, 1, 3, 4])])
def test_prepared_inputs_are_fbgemms(mode, sizes, offsets):
    ids, results = torch.tensor([1, 9, -1, -4, 3]), []
    for ops in (ours, theirs):
        operator = made(ops, bounds_check_mode=ops.BoundsCheckMode[mode])
        given = ids.clone(), offsets.int(), torch.ones(5).half()
        *tensors, metadata = operator.prepare_inputs(*given, sizes)
        results.append((tensors, metadata._asdict(), operator.bounds_check_warning))
        assert ops is theirs or torch.equal(given[0], ids)
    assert_close(*results)


def test_preparing_refuses_what_the_lookup_would():
    operator = made(bounds_check_mode=ours.BoundsCheckMode.FATAL)
    with pytest.raises(IndexError, match=r"indices\[1\]"):
        operator.prepare_inputs(IDS + 1, OFFSETS)
    with pytest.raises(ValueError, match="do not fit"):
        operator.prepare_inputs(IDS, OFFSETS[:-1])


@pytest.mark.parametrize("names", [None, ["a"], ["a", "a"], ["b", "a", "b"]])
def test_names_for_logging(names):
    labels = {
        ops.SplitTableBatchedEmbeddingBagsCodegen.get_table_name_for_logging(names) for ops in (ours, theirs)
    }
    assert len(labels) == 1


def test_two_operators_fill_one_variable_output():
    operators, real = (
        [made(), made(optimizer="EXACT_ROWWISE_ADAGRAD")],
        [made(theirs), made(theirs, "EXACT_ROWWISE_ADAGRAD")],
    )
    output = torch.full((41,), 7.0)
    for operator, starts in zip(operators, ([[0, 4], [8, 16]], [[4, 8], [24, 32]]), strict=True):
        options = {"vbe_output": output, "vbe_output_offsets": torch.tensor(starts)}
        output = operator(IDS, OFFSETS, batch_size_per_feature_per_rank=SIZES, **options)
    first, second = (operator(IDS, OFFSETS, batch_size_per_feature_per_rank=SIZES) for operator in real)
    expected = torch.cat([first[:4], second[:4], first[4:], second[4:], torch.tensor([7.0])])
    assert_close(output, expected)
    for each in (output, expected):
        each.backward(torch.arange(41.0))
    assert_close(*([operator.weights_host for operator in pair] for pair in (operators, real)))


@pytest.mark.parametrize("starts", [None, [[0, 4]], [[0, 4], [3, 12]], [[0, 4], [4, 13]], [[-1, 4], [4, 12]]])
def test_blocks_that_do_not_fit_the_variable_output_are_refused(starts):
    options = {"vbe_output": torch.zeros(20), "vbe_output_offsets": starts and torch.tensor(starts)}
    with pytest.raises(ValueError, match="vbe_output_offsets"):
        made()(IDS, OFFSETS, batch_size_per_feature_per_rank=SIZES, **options)


def writing_back(ops, first_only=False, **options):
    config = ops.UserEnabledConfigDefinition(False, True, first_only)
    return made(ops, extra_optimizer_config=config, **options)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize(
    ("pooling", "tables", "first_only"),
    [("SUM", 1, False), ("SUM", 1, True), ("NONE", 2, False), ("NONE", 2, True)],
)
def test_writing_back_gives_fbgemms_rows(pooling, tables, first_only):
    results = []
    for ops in (ours, theirs):
        operator = writing_back(
            ops, first_only, shapes=[(5, 4)] * tables, pooling_mode=ops.PoolingMode[pooling]
        )
        operator(torch.tensor([3, 1, 3, 3, 0, 0]), torch.arange(7)).backward(torch.arange(24.0).view(6, 4))
        results.append(operator.weights_host)
    assert_close(*results)


@pytest.mark.parametrize("first_only", [False, True])
def test_a_row_is_written_back_once_whatever_features_share_it(first_only):
    operator = writing_back(ours, first_only, feature_table_map=[0, 1, 0])
    first, second = expected = copy.deepcopy(operator.split_embedding_weights())
    grad = torch.arange(32.0).view(2, 16)
    operator(torch.tensor([2, 2, 2, 2, 4]), torch.tensor([0, 0, 1, 2, 3, 4, 5])).backward(grad)
    first[2] -= grad[1, :4] / 2
    if not first_only:
        first[4] -= grad[1, 12:] / 2
        second[2] -= grad[0, 4:12] / 2
    assert_close(operator.split_embedding_weights(), expected)


def test_where_writing_back_has_no_meaning_it_is_refused():
    with pytest.raises(ValueError, match="at most one id"):
        writing_back(ours)(IDS, OFFSETS)
    with pytest.raises(NotImplementedError, match="variable batch sizes"):
        writing_back(ours)(IDS, OFFSETS, batch_size_per_feature_per_rank=SIZES)
    with pytest.raises(ValueError, match="needs optimizer=EXACT_SGD"):
        writing_back(ours, optimizer="EXACT_ADAGRAD")


@pytest.mark.parametrize("compiled", [False, True])
def test_cuda_tables_are_buffers_that_can_be_assigned_and_still_train(compiled):
    operator = made(optimizer="ADAM", place=("DEVICE", "CUDA"), device="meta")
    assert list(dict(operator.named_parameters())) == ["placeholder_autograd_tensor"]
    assert {"weights_dev", "momentum1_dev", "momentum2_dev"} <= dict(operator.named_buffers()).keys()
    # The same code runs wherever the tensors are.
    operator, twin = operator.to_empty(device="cpu"), made(optimizer="ADAM")
    operator.weights_dev = twin.weights_host.detach().clone()
    call = torch.compile(operator, backend="aot_eager", fullgraph=True) if compiled else operator
    for _ in range(2):
        assert_close(step(call), step(twin))
    assert not operator.requires_grad_(False)(IDS, OFFSETS).requires_grad


class Durations(ours.StdLogStatsReporter):
    def __init__(self):
        super().__init__(2)
        self.events = []

    def report_duration(self, iteration_step, event_name, duration_ms, embedding_id, tbe_id):
        self.events.append((iteration_step, event_name, embedding_id, duration_ms))


def test_a_reporter_gets_the_durations_of_both_passes(monkeypatch):
    operator, twin = (made(table_names=["a", "a"], output_dtype=ours.SparseType.FP16) for _ in range(2))
    operator.stats_reporter, clock = Durations(), [0.0]

    def taking(seconds, method):
        def call(*arguments):
            clock[0] += seconds
            return method(*arguments)

        return call

    with monkeypatch.context() as patch:
        engine = type(operator._engine)
        patch.setattr("holdall.compat._durations.time", type("Clock", (), {"perf_counter": lambda: clock[0]}))
        patch.setattr(engine, "forward", taking(1, engine.forward))
        patch.setattr(engine, "backward", taking(2, engine.backward))
        for each in (operator, twin):
            sum(each(IDS, OFFSETS) for _ in range(3)).sum().backward()
        with torch.no_grad():
            operator(IDS, OFFSETS)
    assert operator.stats_reporter.events == [
        (2, "tbe.fwd_duration", "a", 1000),
        (2, "tbe.bwd_duration", "a", 2000),
        (4, "tbe.fwd_duration", "a", 1000),
    ]
    assert_close(step(pickle.loads(pickle.dumps(operator))), step(twin))
