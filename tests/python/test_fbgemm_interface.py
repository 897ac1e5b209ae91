import dataclasses
import enum
import importlib
import inspect
import logging
import pkgutil
import warnings

import fbgemm_gpu.split_table_batched_embeddings_ops_training as theirs
import pytest
import torch

import holdall.compat.fbgemm_gpu
import holdall.compat.fbgemm_gpu.split_table_batched_embeddings_ops_training as ours
from scenarios import run_python

SPECS = [(5, 4, ours.EmbeddingLocation.HOST, ours.ComputeDevice.CPU), (3, 8, 3, 0)]
IDS, OFFSETS = torch.tensor([1, 2]), torch.tensor([0, 1, 2])
Split = ours.SplitTableBatchedEmbeddingBagsCodegen


def test_every_module_path_exists_in_fbgemm_and_enums_match():
    compared = set()
    for found in pkgutil.walk_packages(holdall.compat.fbgemm_gpu.__path__, "holdall.compat.fbgemm_gpu."):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            module = importlib.import_module(found.name)
            real = importlib.import_module(found.name.removeprefix("holdall.compat."))
        for name, cls in vars(module).items():
            if isinstance(cls, enum.EnumMeta) and hasattr(real, name):
                compared.add(name)
                for member in getattr(real, name):
                    assert (cls[member.name].value, str(cls[member.name])) == (member.value, str(member))
                    assert member == cls[member.name]
    assert len(compared) >= 13


def test_sparse_types_describe_themselves_as_fbgemms_do():
    for real in theirs.SparseType:
        member = ours.SparseType[real.name]
        for method in ("as_int", "as_dtype", "bit_rate", "is_float", "align_size"):
            assert getattr(member, method)() == getattr(real, method)(), (real, method)
    for number in (0, 5, 6, 8, 9):
        assert ours.SparseType.from_int(number) == theirs.SparseType.from_int(number)
    for dtype in (torch.float32, torch.bfloat16, torch.uint8, torch.quint4x2):
        assert ours.SparseType.from_dtype(dtype) == theirs.SparseType.from_dtype(dtype)


@pytest.mark.parametrize(
    "name", ["SplitTableBatchedEmbeddingBagsCodegen", "DenseTableBatchedEmbeddingBagsCodegen"]
)
@pytest.mark.parametrize("method", ["__init__", "forward"])
def test_arguments_and_defaults_are_fbgemms(name, method):
    def arguments(ops):
        parameters = inspect.signature(getattr(getattr(ops, name), method)).parameters.values()
        # FBGEMM 1.9 put these three among the positional arguments. Holdall keeps the order of 1.8.
        return [
            (p.name, p.default) for p in parameters if p.name not in ("ar_alpha", "ema_beta", "min_shrinkage")
        ]

    assert arguments(ours) == arguments(theirs)


def test_attributes_are_fbgemms():
    specs = [(*spec[:2], theirs.EmbeddingLocation.HOST, theirs.ComputeDevice.CPU) for spec in SPECS]
    options = {"optimizer": theirs.OptimType.EXACT_ROWWISE_ADAGRAD, "table_names": ["b", "a"]}
    real, operator = (
        ops.SplitTableBatchedEmbeddingBagsCodegen(specs, [0, 1, 1], **options) for ops in (theirs, ours)
    )
    for name in (
        *("embedding_specs", "weights_precision", "int8_emb_row_dim_offset", "weights_physical_offsets"),
        *(
            "table_names",
            "prefetch_pipeline",
            "feature_table_map",
            "pooling_mode",
            "optimizer",
            "output_dtype",
        ),
        *("total_D", "max_D", "use_cpu", "current_device", "step", "stats_reporter", "logging_table_name"),
    ):
        assert getattr(operator, name) == getattr(real, name), name
    assert operator.optimizer_args._asdict().items() <= real.optimizer_args._asdict().items()
    assert dict(operator.named_parameters()).keys() == dict(real.named_parameters()).keys()
    assert not operator.weights_host.any()


def test_views_are_live():
    operator = Split(SPECS, optimizer=ours.OptimType.EXACT_ROWWISE_ADAGRAD, learning_rate=1)
    weights, state = operator.split_embedding_weights()[1], operator.get_optimizer_state()[1]["sum"]
    weights[2], state[2] = 7, 3
    output = operator(IDS, OFFSETS)
    output.sum().backward()
    assert (output[0, 4], weights[2, 0], state[2], operator.weights_host[-1]) == (7, 6.5, 4, 6.5)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"optimizer": ours.OptimType.SHAMPOO}, "optimizer=SHAMPOO"),
        ({"optimizer": ours.OptimType.SGD}, "optimizer=SGD"),
        ({"weights_precision": ours.SparseType.INT8}, "weights_precision=INT8"),
        ({"output_dtype": ours.SparseType.INT4}, "output_dtype=INT4"),
        ({"weight_decay_mode": ours.WeightDecayMode.DECOUPLE_GLOBAL}, "weight_decay_mode=DECOUPLE_GLOBAL"),
        ({"optimizer_state_dtypes": {"momentum1": ours.SparseType.BF16}}, "optimizer_state_dtypes"),
        ({"enable_raw_embedding_streaming": True}, "enable_raw_embedding_streaming"),
        ({"embedding_specs": [(5, 4, 1, 1)]}, "EmbeddingLocation.MANAGED"),
        ({"embedding_specs": [(5, 4, 0, 2)]}, "ComputeDevice.MTIA"),
        ({"device": 0}, "device=0"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(options, name):
    with pytest.raises(NotImplementedError, match=name):
        Split(**{"embedding_specs": SPECS} | options)


@pytest.mark.parametrize(
    "options",
    [
        {"feature_table_map": [0]},
        {"pooling_mode": ours.PoolingMode.NONE},
        {"pooling_mode": ours.BoundsCheckMode.FATAL},
        {"table_names": ["one"]},
        {"embedding_table_index_type": torch.int16},
        {"learning_rate": -1},
    ],
)
def test_a_bad_argument_is_caught_as_either_librarys_error(options):
    with pytest.raises(AssertionError) as caught:
        Split(SPECS, **options)
    assert isinstance(caught.value, ValueError)


def test_an_option_without_effect_warns():
    with pytest.warns(UserWarning, match="weight_decay has no effect with optimizer=EXACT_SGD"):
        operator = Split(SPECS, weight_decay=0.5, learning_rate=1)
    operator.weights_host.detach().fill_(1)
    operator(IDS, OFFSETS).sum().backward()
    assert operator.weights_host.min() == 0


@pytest.mark.parametrize(("mode", "bad"), [("FATAL", 3), ("NONE", 3), ("WARNING", -1), ("IGNORE", -1)])
def test_ids_that_fbgemm_raises_on_raise(mode, bad):
    with pytest.raises(RuntimeError, match=str(bad)):
        Split(SPECS, bounds_check_mode=ours.BoundsCheckMode[mode])(torch.tensor([0, bad]), OFFSETS)


def test_the_environment_sets_the_bounds_check_but_does_not_weaken_fatal(monkeypatch):
    monkeypatch.setenv("FBGEMM_TBE_BOUNDS_CHECK_MODE", "0")
    assert Split(SPECS).bounds_check_mode == ours.BoundsCheckMode.FATAL
    monkeypatch.setenv("FBGEMM_TBE_BOUNDS_CHECK_MODE", "2")
    with pytest.warns(UserWarning, match="does not overrule"):
        assert Split(SPECS, bounds_check_mode=0).bounds_check_mode == ours.BoundsCheckMode.FATAL


def test_a_state_dict_of_other_tables_is_refused():
    with pytest.raises(RuntimeError, match="for other tables"):
        Split(SPECS).load_state_dict(Split(SPECS[::-1]).state_dict())


def test_meta_allocates_nothing_and_an_empty_batch_works():
    operator = Split([(2**32 - 1, 1024, 3, 0)], device="meta", optimizer=ours.OptimType.ADAM)
    assert all(tensor.is_meta for tensor in operator.state_dict().values())
    output = Split(SPECS)(IDS[:0], OFFSETS[:1])
    output.sum().backward()
    assert output.shape == (0, 12)


def monitored(ops):
    events, batches = [], []

    class Reporter(ops.TBEStatsReporter):
        register_stats = None

        def report_duration(self, *arguments, **options):
            """Only Holdall has durations on the CPU."""

        def should_report(self, iteration_step):
            return iteration_step == 2

        def report_data_amount(self, iteration_step, event_name, data_bytes, embedding_id, tbe_id, **options):
            # The totals include each library's own bookkeeping.
            own = (
                event_name.endswith(("uvm_usage", "uvm.ephemeral", "uvm.optimizer_states"))
                or "cache" in event_name
            )
            events.append((iteration_step, event_name, embedding_id, None if own else data_bytes))

    class Multiplexer(ops.TBEInputMultiplexer):
        def should_run(self, step):
            return step == 3

        def run(self, tbe_input_info):
            batches.append(tbe_input_info.indices.tolist())

    class Stats(ops.TBEStatsReporterConfig):
        def create_reporter(self):
            return Reporter()

    class Inputs(ops.TBEInputMultiplexerConfig):
        def create_tbe_input_multiplexer(self, tbe_info):
            batches.append(
                {
                    name: list(value)
                    for name, value in dataclasses.asdict(tbe_info).items()
                    if name != "tbe_uuid"
                }
            )
            return Multiplexer()

    operator = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(*spec[:2], ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU) for spec in SPECS],
        optimizer=ops.OptimType.EXACT_ADAGRAD,
        stats_reporter_config=Stats(),
        tbe_input_multiplexer_config=Inputs(),
        table_names=["b", "a"],
        embedding_shard_info=[(50, 4, 10, 0), (3, 16, 0, 8)],
    )
    for first in range(4):
        operator(torch.tensor([first, 0]), OFFSETS)
    return [event for event in events if "static" not in event[1]], batches


def test_monitors_see_what_fbgemms_see():
    (events, batches), (real_events, real_batches) = monitored(ours), monitored(theirs)
    assert len(events) == 18
    assert (events, batches) == (real_events, real_batches)


def test_the_log_reporter_writes_and_a_failing_one_is_reported_once(caplog):
    operator = Split(SPECS, stats_reporter_config=ours.StdLogStatsReporterConfig(1), table_names=["a", "a"])
    with caplog.at_level(logging.INFO):
        operator(IDS, OFFSETS)
        operator.stats_reporter.should_report = lambda step: 1 / 0
        operator(IDS, OFFSETS)
        operator(IDS, OFFSETS)
    assert f"[Batch #1][TBE:{operator.uuid}][Table:a] tbe.fwd_input_size: 16 bytes" in caplog.text
    assert caplog.text.count("the stats reporter failed") == 1


def test_install_replaces_only_the_operators_and_can_be_undone():
    before = dict(vars(theirs))
    holdall.compat.install()
    holdall.compat.install()
    try:
        changed = {name for name, value in vars(theirs).items() if value is not before[name]}
        assert changed == {"SplitTableBatchedEmbeddingBagsCodegen", "DenseTableBatchedEmbeddingBagsCodegen"}
        assert theirs.SplitTableBatchedEmbeddingBagsCodegen is Split
    finally:
        holdall.compat.uninstall()
    assert vars(theirs) == before
    assert Split is ours.SplitTableBatchedEmbeddingBagsCodegen


def test_without_fbgemm_install_provides_it():
    printed = run_python("""
        import sys
        sys.modules["fbgemm_gpu"] = None
        import holdall.compat
        holdall.compat.install()
        import fbgemm_gpu.tbe.config.embedding_config
        from fbgemm_gpu.split_table_batched_embeddings_ops_training import *
        print(SplitTableBatchedEmbeddingBagsCodegen.__module__.split(".")[0])
        print(fbgemm_gpu.tbe.config.embedding_config.PoolingMode is PoolingMode)
    """)
    assert printed == "holdall\nTrue"


def test_modes_can_be_assigned_and_the_placeholder_drives_the_update():
    operator = Split(SPECS[:1], learning_rate=1)
    operator.pooling_mode, operator.bounds_check_mode_int = ours.PoolingMode.MEAN, 0
    operator(IDS, OFFSETS[::2], torch.ones(2, 1)).sum().backward(
        inputs=[operator.placeholder_autograd_tensor]
    )
    assert operator.weights_host.min() == -0.5
    with pytest.raises(IndexError):
        operator(IDS + 9, OFFSETS)


@pytest.mark.parametrize("optimizer", ["EXACT_ROWWISE_ADAGRAD", "NONE"])
def test_a_table_may_be_empty_but_then_takes_no_id(optimizer):
    operator = Split([(0, 4, 3, 0)], optimizer=ours.OptimType[optimizer])
    output = operator(IDS[:0], OFFSETS * 0)
    output.sum().backward()
    assert output.tolist() == [[0] * 4] * 2
    with pytest.raises(IndexError, match="has no rows"):
        operator(IDS * 0, OFFSETS)


@pytest.mark.parametrize("assign", [False, True])
def test_an_operator_can_leave_the_meta_device(assign):
    operator, expected = (
        Split(SPECS, optimizer=ours.OptimType.EXACT_ADAGRAD, device=d) for d in ("meta", "cpu")
    )
    if assign:
        operator.load_state_dict(
            {name: value.clone() for name, value in expected.state_dict().items()}, assign=True
        )
    else:
        operator.to_empty(device="cpu").init_embedding_weights_uniform(0, 0)
    for each in (operator, expected):
        each(IDS, OFFSETS).sum().backward()
    torch.testing.assert_close(operator.state_dict(), expected.state_dict())
