"""The same random batches through Holdall and the real FBGEMM, or a reference where that is wrong."""

import copy
import warnings

import fbgemm_gpu.split_table_batched_embeddings_ops_training as theirs
import numpy as np
import pytest
import torch

import holdall.compat.fbgemm_gpu.split_table_batched_embeddings_ops_training as ours
from scenarios import Scenario, assert_close

pytestmark = pytest.mark.filterwarnings("ignore:fbgemm:UserWarning")

FBGEMM_DIMS = (4, 8, 16, 20, 64, 132)


def split(ops, scenario, optimizer="EXACT_SGD", precision="FP32", decay="NONE", **options):
    operator = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(*shape, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU) for shape in scenario.shapes],
        scenario.features,
        optimizer=ops.OptimType[optimizer],
        weights_precision=ops.SparseType[precision],
        weight_decay_mode=ops.WeightDecayMode[decay],
        pooling_mode=ops.PoolingMode[scenario.pooling.upper()],
        **{"learning_rate": 0.25, "eps": 0.125} | options,
    )
    torch.manual_seed(0)
    operator.init_embedding_weights_uniform(-1, 1)
    return operator


def step_both(scenario, operators, batch, tolerance=2e-5, **options):
    weights = [None if batch.weights is None else batch.weights.clone().requires_grad_() for _ in operators]
    outputs = [
        operator(batch.indices, batch.offsets, its, batch_size_per_feature_per_rank=batch.sizes, **options)
        for operator, its in zip(operators, weights, strict=True)
    ]
    assert outputs[0].dtype == outputs[1].dtype
    assert_close(*outputs, tolerance)
    gradient = scenario.values(*outputs[0].shape).to(outputs[0].dtype)
    for output in outputs:
        output.backward(gradient)
    if batch.weights is not None:
        assert_close(weights[0].grad, weights[1].grad, 5 * tolerance)


def assert_same_state(operators, tolerance=2e-5):
    actual, expected = (operator.state_dict() for operator in operators)
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert actual[name].dtype == value.dtype, name
        assert_close(actual[name], value, tolerance)


@pytest.mark.parametrize("seed", range(90))
def test_training_agrees(seed):
    scenario = Scenario(seed, dims=FBGEMM_DIMS)
    optimizer = ["EXACT_SGD", "EXACT_ADAGRAD", "EXACT_ROWWISE_ADAGRAD"][seed % 3]
    options = {"gradient_clipping": scenario.chance(), "max_gradient": 0.5}
    operators = [split(ops, scenario, optimizer, **options) for ops in (ours, theirs)]
    for step in range(3):
        weighted = scenario.pooling == "sum" and scenario.chance()
        variable = scenario.pooling != "none" and optimizer != "EXACT_ADAGRAD" and scenario.chance()
        flags = torch.tensor([scenario.chance() for _ in scenario.features], dtype=torch.int32)
        batch = scenario.batch(weighted=weighted, ranks=2 * variable, size=40 if variable else None)
        if variable:
            # With int32 here, FBGEMM corrupts the heap.
            batch.indices, batch.offsets = batch.indices.long(), batch.offsets.long()
        step_both(scenario, operators, batch, 1e-4, feature_requires_grad=flags if step == 1 else None)
        for operator in operators:
            operator.update_hyper_parameters({"lr": 0.1, "eps": 0.25})
    assert_same_state(operators, 1e-4)
    assert operators[0].get_learning_rate() == operators[1].get_learning_rate()
    for actual, expected in zip(*(operator.get_optimizer_state() for operator in operators), strict=True):
        assert list(actual) == list(expected)
        assert_close(actual["sum"], expected["sum"], 1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_half_precision_and_weight_decay_agree(seed):
    scenario = Scenario(seed, poolings=["sum", "mean"], dims=FBGEMM_DIMS)
    options = {"decay": ["L2", "DECOUPLE"][seed % 2], "weight_decay": 0.25, "stochastic_rounding": False}
    output = ["FP32", "FP16"][seed // 6]
    operators = [
        split(ops, scenario, "EXACT_ROWWISE_ADAGRAD", "FP16", output_dtype=ops.SparseType[output], **options)
        for ops in (ours, theirs)
    ]
    step_both(scenario, operators, scenario.batch(), 2e-3)
    assert_same_state(operators, 2e-3)


@pytest.mark.parametrize("seed", range(15))
def test_the_dense_operator_agrees(seed):
    scenario = Scenario(seed, poolings=["sum", "mean"])
    operators = []
    for ops in (ours, theirs):
        torch.manual_seed(seed)
        mode = ops.PoolingMode[scenario.pooling.upper()]
        operators.append(
            ops.DenseTableBatchedEmbeddingBagsCodegen(
                scenario.shapes, scenario.features, pooling_mode=mode, use_cpu=True
            )
        )
    assert_same_state(operators, 0)
    step_both(scenario, operators, scenario.batch(weighted=scenario.pooling == "sum"))
    assert_close(operators[0].weights.grad, operators[1].weights.grad, 1e-4)
    assert operators[0].weights_physical_offsets == operators[1].weights_physical_offsets


@pytest.mark.parametrize("optimizer", ["EXACT_SGD", "EXACT_ADAGRAD", "EXACT_ROWWISE_ADAGRAD"])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_state_dict_passes_either_way(optimizer, direction, tmp_path):
    scenario = Scenario(5, poolings=["sum"], dims=FBGEMM_DIMS)
    source, target = [split(ops, scenario, optimizer) for ops in (theirs, ours)[::direction]]
    batch = scenario.batch()
    source(batch.indices, batch.offsets).square().sum().backward()
    torch.save(source.state_dict(), tmp_path / "saved")
    target.load_state_dict(torch.load(tmp_path / "saved", weights_only=True))
    step_both(scenario, [source, target], scenario.batch())
    assert_same_state([source, target])


def test_two_forwards_make_two_updates_with_their_own_learning_rates():
    scenario = Scenario(2, poolings=["sum"], dims=FBGEMM_DIMS)
    operators = [split(ops, scenario, "EXACT_ADAGRAD").eval() for ops in (ours, theirs)]
    batch = scenario.batch()
    for operator in operators:
        first = operator(batch.indices, batch.offsets)
        operator.set_learning_rate(0.05)
        (first + 3 * operator(batch.indices, batch.offsets)).sum().backward()
    assert_same_state(operators)


def reference_update(name, w, g, state, k, decay):
    """FBGEMM's formulas for its GPU optimizers, for one row."""
    rate, eps, beta1, beta2 = 0.25, 0.125, 0.9, 0.999
    if name == "LARS_SGD":
        ratio = rate * 0.001 * w.norm() / (g.norm() + decay * w.norm())
        state["m"] = 0.9 * state.get("m", 0) + ratio * (g + decay * w)
        return w - state["m"]
    state["m"] = beta1 * state.get("m", 0) + (1 - beta1) * g
    state["v"] = beta2 * state.get("v", 0) + (1 - beta2) * ((g * g).mean() if "ROWWISE" in name else g * g)
    u = state["m"] / (1 - beta1**k) / ((state["v"] / (1 - beta2**k)).sqrt() + eps) + decay * w
    return w - rate * (w.norm() / u.norm() if "LAMB" in name else 1) * u


@pytest.mark.parametrize("name", ["ADAM", "PARTIAL_ROWWISE_ADAM", "LAMB", "PARTIAL_ROWWISE_LAMB", "LARS_SGD"])
def test_optimizers_that_fbgemm_has_only_on_gpus_follow_its_formulas(name):
    scenario = Scenario(0, poolings=["sum"])
    scenario.shapes, scenario.features = [(2, 3), (4, 5)], [0, 1]
    operator = split(ours, scenario, name, weight_decay=0.1)
    operator.set_optimizer_step(10)
    row, state = operator.split_embedding_weights()[1][2].double(), {}
    for k in (11, 12, 13):
        gradient = scenario.values(1, 8)
        operator(torch.tensor([2, 2]), torch.tensor([0, 0, 2])).backward(gradient)
        row = reference_update(name, row, 2 * gradient[0, 3:].double(), state, k, 0.1)
        operator = copy.deepcopy(operator)
    assert_close(operator.split_embedding_weights()[1][2], row)
    for view, expected in zip(operator.split_optimizer_states()[1], state.values(), strict=True):
        assert_close(view[2], expected)
    assert operator.state_dict().get("iter") == (None if name == "LARS_SGD" else 13)


def test_optimizer_none_gives_a_sparse_gradient():
    scenario = Scenario(3, poolings=["mean"], dims=[4])
    operator, batch = split(ours, scenario, "NONE"), scenario.batch()
    twins = [table.double().requires_grad_() for table in operator.split_embedding_weights()]
    operator(batch.indices, batch.offsets, total_unique_indices=1).sum().backward()
    scenario.look_up(twins, batch).sum().backward()
    assert operator.weights_dev.grad.is_sparse
    assert_close(operator.weights_dev.grad, torch.cat([twin.grad for twin in twins]))


# FBGEMM's faults on the CPU.


def one_table(pooling="sum", **options):
    scenario = Scenario(0, poolings=[pooling])
    scenario.shapes, scenario.features = [(3, 4)], [0]
    operator = split(ours, scenario, **options)
    return operator, operator.split_embedding_weights()[0].fill_(1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"decay": "DECOUPLE", "weight_decay": 0.5}, 1 - 0.25 * 0.5 - 0.25 / 1.125),
        ({"decay": "L2", "weight_decay": 0.5}, 1 - 0.25 * 1.5 / 1.625),
        ({"max_norm": 1.0}, 0.5),
    ],
)
def test_rowwise_weight_decay_and_max_norm_act(options, expected):
    operator, weights = one_table(optimizer="EXACT_ROWWISE_ADAGRAD", **options)
    operator(torch.tensor([1]), torch.tensor([0, 1])).sum().backward()
    assert weights[:, 0].tolist() == pytest.approx([1, expected, 1])


def test_a_weighted_mean_has_matching_gradients():
    operator, table = one_table("mean")
    weights = torch.tensor([2.0, 4.0], requires_grad=True)
    output = operator(torch.tensor([0, 1]), torch.tensor([0, 2]), weights)
    output.sum().backward()
    assert (output[0, 0], table[:, 0].tolist(), weights.grad.tolist()) == (3, [0.75, 0.5, 1], [2, 2])


def test_a_table_shared_by_distant_features_gets_one_update():
    scenario = Scenario(0, poolings=["sum"])
    scenario.shapes, scenario.features = [(50, 4), (3, 8)], [0, 1, 0]
    operator, batch = split(ours, scenario, "EXACT_ADAGRAD"), scenario.batch(size=30)
    twins = [table.double().requires_grad_() for table in operator.split_embedding_weights()]
    operator(batch.indices, batch.offsets).sum().backward()
    scenario.look_up(twins, batch).sum().backward()
    torch.optim.Adagrad(twins, 0.25, eps=0.125).step()
    for table, twin in zip(operator.split_embedding_weights(), twins, strict=True):
        assert_close(table, twin)


def test_small_fp16_updates_add_up():
    operator, table = one_table(precision="FP16", learning_rate=1e-4)
    for _ in range(1000):
        operator(torch.arange(3), torch.arange(4)).sum().backward()
    assert np.isclose(table.float().mean(), 0.9, atol=0.007)


@pytest.mark.parametrize(("mode", "counted"), [("WARNING", 3), ("V2_WARNING", 3), ("IGNORE", 0)])
def test_bad_input_is_repaired_but_not_in_the_callers_tensors(mode, counted):
    operator, table = one_table(bounds_check_mode=ours.BoundsCheckMode[mode])
    indices, offsets = torch.tensor([1, 9, -5]), torch.tensor([0, 1, 7])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        operator(indices, offsets).sum().backward()
    assert (indices.tolist(), offsets.tolist()) == ([1, 9, -5], [0, 1, 7])
    assert (table[:, 0].tolist(), operator.bounds_check_warning.item()) == ([0.5, 0.75, 1], counted)
    operator(torch.tensor([1]), torch.tensor([0, 1]))
    assert operator.bounds_check_warning.item() == 0
