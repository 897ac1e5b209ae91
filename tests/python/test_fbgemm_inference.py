"""The quantised inference operator, with the same bytes in Holdall and the real FBGEMM."""

import copy
import gc
import importlib
import inspect
import io
import json
import pickle
import sys

import fbgemm_gpu.split_table_batched_embeddings_ops_inference as theirs
import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.multiprocessing.reductions import StorageWeakRef

import holdall
import holdall.compat.fbgemm_gpu.split_table_batched_embeddings_ops_inference as ours
import holdall.compat.fbgemm_gpu.tbe as ours_tbe

BITS = {"INT8": 8, "INT4": 4, "INT2": 2}


def make(ops, specs, pooling="SUM", output="FP32", check="WARNING", **options):
    return ops.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", rows, dim, ops.SparseType[kind], ops.EmbeddingLocation.HOST) for rows, dim, kind in specs],
        pooling_mode=ops.PoolingMode[pooling],
        output_dtype=ops.SparseType[output],
        bounds_check_mode=ops.BoundsCheckMode[check],
        device="cpu",
        **options,
    )


def fbgemm_rows(values, kind):
    if kind not in BITS:
        return values.to(torch.float32 if kind == "FP32" else torch.float16).view(torch.uint8), None
    rows = torch.ops.fbgemm.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(values, BITS[kind])
    return rows[:, :-4], rows[:, -4:]


def make_both(specs, **options):
    torch.manual_seed(0)
    weights = [fbgemm_rows(torch.randn(rows, dim), kind) for rows, dim, kind in specs]
    return [make(ops, specs, weight_lists=weights, **options) for ops in (ours, theirs)]


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


@pytest.mark.parametrize("seed", range(30))
def test_random_batches(seed):
    rng = np.random.default_rng(seed)
    pooling, output = ("SUM", "MEAN", "NONE")[seed % 3], rng.choice(["FP32", "FP16", "BF16"])
    dims = rng.choice([8, 16, 24, 64, 136], 3)
    kinds = rng.choice(["FP32", "FP16", *BITS], 3)
    specs = [(40, int(dims[0 if pooling == "NONE" else table]), kinds[table]) for table in range(3)]
    options = {"pooling": pooling, "output": output, "row_alignment": (None, 16)[seed % 2]}
    if seed % 5 == 0:
        options["index_remapping"] = [ints(*rng.integers(-1, 40, 60)) for _ in specs]
        options["use_array_for_index_remapping"] = seed % 2 == 0
    else:
        options["feature_table_map"] = [2, 0, 1, 0]
    operators = make_both(specs, **options)
    assert torch.equal(operators[0].weights_host, operators[1].weights_host)
    offsets = ints(0, *rng.integers(0, 7, 60).cumsum())
    indices = ints(*rng.integers(0, 60 if seed % 5 == 0 else 40, int(offsets[-1])))
    weights = torch.randn(len(indices)) if pooling != "NONE" and seed % 4 == 0 else None
    actual, expected = (operator(indices, offsets, weights) for operator in operators)
    torch.testing.assert_close(
        actual, expected, atol=2e-5, rtol={"FP32": 0, "FP16": 1e-3, "BF16": 8e-3}[output]
    )


@pytest.mark.parametrize("kind", ["FP16", *BITS])
def test_quantize_rows_gives_fbgemms_bytes(kind):
    values = torch.randn(300, 24, generator=torch.manual_seed(0)) * torch.logspace(-7, 3, 300)[:, None]
    values[0] = 0
    codes, header = fbgemm_rows(values, kind)
    rows = holdall.quantize_rows(values, kind.lower())
    np.testing.assert_array_equal(rows, codes if header is None else torch.cat([header, codes], 1))
    operator = make(theirs, [(300, 24, kind)], "NONE", weight_lists=[(codes, header)])
    expected = operator(ints(*range(300)), ints(0, 300))
    np.testing.assert_allclose(holdall.dequantize_rows(rows, kind.lower(), 24), expected, rtol=1e-6)


@pytest.mark.parametrize("kind", ["FP32", "FP16", *BITS])
def test_the_modules_size_functions_are_fbgemms(kind):
    def sizes(ops):
        its = ops.SparseType[kind]
        rounded = ops.rounded_row_size_in_bytes(24, its, 16)
        return ops.unpadded_row_size_in_bytes(24, its), rounded, ops.align_to_cacheline(5 * rounded)

    assert sizes(ours) == sizes(theirs)


def test_signature_views_and_state_are_fbgemms():
    def defaults(ops):
        parameters = inspect.signature(ops.IntNBitTableBatchedEmbeddingBagsCodegen).parameters
        return [(name, getattr(its.default, "name", its.default)) for name, its in parameters.items()]

    assert defaults(ours) == defaults(theirs)
    specs = [(3, 8, "INT8"), (5, 4, "FP32"), (2, 12, "INT4")]
    operators = make_both(specs, row_alignment=16, index_remapping=[ints(0, -1, 2, 1), None, None])
    for operator in operators:
        operator.embedding_inplace_update([1], [[4, 0]], [torch.arange(32, dtype=torch.uint8).view(2, 16)])
    for mode in range(3):
        torch.testing.assert_close(*(its.split_embedding_weights_with_scale_bias(mode) for its in operators))
    torch.testing.assert_close(*(its.state_dict() for its in operators))
    batch = ints(3, 1, 4, 1), ints(0, 2, 3, 4)
    for clone in (copy.deepcopy(operators[0]), pickle.loads(pickle.dumps(operators[0]))):
        torch.testing.assert_close(clone(*batch), operators[1](*batch))


@pytest.mark.parametrize("check", ["WARNING", "IGNORE", "FATAL"])
def test_bad_ids_and_pruned_marks(check):
    operators = make_both([(5, 8, "INT8")], check=check, pooling="MEAN")
    for ids in [(1, -1, 2), *([] if check == "FATAL" else [(1, 9, -4), (7, 1, 1), (1, 1, 1)])]:
        torch.testing.assert_close(*(its(ints(*ids), ints(0, 2, 3)) for its in operators))
        assert operators[0].bounds_check_warning == operators[1].bounds_check_warning
    if check == "FATAL":
        with pytest.raises(IndexError, match="id 5 in bag 0"):
            operators[0](ints(5), ints(0, 1))


def test_mistakes_are_refused():
    operator = make(ours, [(5, 8, "INT8")])
    with pytest.raises(AssertionError, match="initialize_weights"):
        operator(ints(0), ints(0, 1))
    operator.initialize_weights()
    codes, header = fbgemm_rows(torch.ones(5, 8), "INT8")
    for pair in [(codes, None), (codes[:1], header), (codes.float(), header)]:
        with pytest.raises(ValueError, match="of table 0 must be"):
            operator.assign_embedding_weights([pair])
    assert not operator.weights_host.any()
    with pytest.raises(ValueError, match="rows from -1 to 4"):
        operator.set_index_remappings([ints(5)])
    with pytest.raises(ValueError, match="whole bytes"):
        make(ours, [(5, 7, "INT4")])
    for options in ({"output": "INT8"}, {"reverse_qparam": True}, {"scale_bias_size_in_bytes": 8}):
        with pytest.raises(NotImplementedError):
            make(ours, [(5, 8, "INT8")], **options)


def test_torchrecs_quantised_tables_run_on_it():
    import torchrec
    from torchrec.inference.modules import quantize_embeddings

    config = torchrec.EmbeddingBagConfig(num_embeddings=50, embedding_dim=16, name="t", feature_names=["f"])
    model = torch.nn.Sequential(torchrec.EmbeddingBagCollection([config]))
    batch = torchrec.KeyedJaggedTensor.from_lengths_sync(["f"], ints(3, 7, 49), ints(2, 0, 1))
    expected = quantize_embeddings(model, torch.quint4x2, inplace=False)(batch).values()
    holdall.compat.install(inference=True)
    try:
        quantised = quantize_embeddings(model, torch.quint4x2, inplace=False)
    finally:
        holdall.compat.uninstall()
    assert isinstance(quantised[0]._emb_modules[0], ours.IntNBitTableBatchedEmbeddingBagsCodegen)
    torch.testing.assert_close(quantised(batch).values(), expected)
    graph = torchrec.fx.symbolic_trace(quantised)
    assert torch.ops.holdall.quantized_lookup in [node.target for node in graph.graph.nodes]
    torch.testing.assert_close(graph(batch).values(), expected)


def test_torchrecs_subclass_takes_lengths():
    from torchrec.distributed.quant_embedding_kernel import IntNBitTableBatchedEmbeddingBagsCodegenWithLength

    # That class derives from FBGEMM's, unless TorchRec is imported after `install`.
    class WithLength(ours.IntNBitTableBatchedEmbeddingBagsCodegen):
        forward = IntNBitTableBatchedEmbeddingBagsCodegenWithLength.forward

    weights = [fbgemm_rows(torch.randn(9, 8), "INT8")]
    operator = WithLength(
        [("", 9, 8, ours.SparseType.INT8, ours.EmbeddingLocation.HOST)], weight_lists=weights
    )
    real = make(theirs, [(9, 8, "INT8")], output="FP16", weight_lists=weights)
    for lookup in (operator, torch.fx.symbolic_trace(operator)):
        actual = lookup(ints(3, 8, 1), ints(2, 0, 1), torch.tensor([1.0, 2, 3]))
        torch.testing.assert_close(actual, real(ints(3, 8, 1), ints(0, 2, 2, 3), torch.tensor([1.0, 2, 3])))


@pytest.mark.parametrize("location", ["HOST", "DEVICE"])
@pytest.mark.parametrize("pooling", ["SUM", "NONE"])
def test_on_meta(location, pooling):
    def facts(ops):
        operator = ops.IntNBitTableBatchedEmbeddingBagsCodegen(
            [
                (name, 5, 8, ops.SparseType[name], ops.EmbeddingLocation[location])
                for name in ("INT8", "FP16")
            ],
            pooling_mode=ops.PoolingMode[pooling],
            device="meta",
        )
        operator.initialize_weights()
        tensors = [rows for rows, _ in operator.split_embedding_weights(split_scale_shifts=False)]
        tensors.append(operator(ints(1, 2, 3).to("meta"), ints(0, 1, 2, 2, 3).to("meta")))
        described = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
        return described, operator.row_alignment, operator.use_cpu, operator.weights_physical_offsets

    assert facts(ours) == facts(theirs)


def test_tables_for_a_gpu_are_refused_on_the_cpu():
    with pytest.raises(NotImplementedError, match=r"EmbeddingLocation\.DEVICE, in embedding_specs\[0\]"):
        ours.IntNBitTableBatchedEmbeddingBagsCodegen(
            [("", 5, 8, ours.SparseType.INT8, ours.EmbeddingLocation.DEVICE)]
        )


def exported_and_loaded(operator, batch):
    ids, bags = torch.export.Dim("ids"), torch.export.Dim("bags")
    file = io.BytesIO()
    torch.export.save(
        torch.export.export(operator, batch, dynamic_shapes=({0: ids}, {0: 2 * bags + 1}, {0: ids})), file
    )
    file.seek(0)
    return torch.export.load(file).module()


TRACERS = {
    "fx": lambda operator, batch: torch.fx.symbolic_trace(operator),
    "pickled fx": lambda operator, batch: pickle.loads(pickle.dumps(torch.fx.symbolic_trace(operator))),
    "scripted fx": lambda operator, batch: torch.jit.script(torch.fx.symbolic_trace(operator)),
    "jit.script": lambda operator, batch: torch.jit.script(operator),
    "make_fx": lambda operator, batch: make_fx(operator)(*batch),
    "make_fx before dispatch": lambda operator, batch: make_fx(operator, pre_dispatch=True)(*batch),
    "jit.trace": torch.jit.trace,
    "compile": lambda operator, batch: torch.compile(operator, fullgraph=True, backend="aot_eager"),
    "export": exported_and_loaded,
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_graph_looks_up_other_batches(tracer):
    operator, real = make_both(
        [(5, 8, "INT4"), (3, 4, "FP16")], output="FP16", index_remapping=[ints(4, -1, 0, 1), ints(2, 1, 0)]
    )
    graph = TRACERS[tracer](operator, (ints(0, 1, 2), ints(0, 1, 2, 2, 3), torch.ones(3)))
    batch = ints(3, 1, 0, 2, 2, 1), ints(0, 2, 2, 3, 4, 5, 6), torch.arange(6.0)
    torch.testing.assert_close(graph(*batch), real(*batch))


def test_a_graph_sees_new_rows_and_lets_them_go():
    operator, real = make_both([(5, 8, "FP32")], check="FATAL")
    graph = torch.fx.symbolic_trace(operator)
    torch.testing.assert_close(graph(ints(4), ints(0, 1)), real(ints(4), ints(0, 1)))
    operator.embedding_inplace_update([0], [[4]], [torch.full((1, 8), 7.0).view(torch.uint8)])
    assert graph(ints(4), ints(0, 1)).tolist() == [[7] * 8]
    with pytest.raises(IndexError, match="id 5 in bag 0"):
        graph(ints(5), ints(0, 1))
    storage = StorageWeakRef(operator.weights_host.untyped_storage())
    del operator, graph
    gc.collect()
    assert storage.expired()


def test_the_environment_turns_the_parameters_reporter_on(monkeypatch, tmp_path):
    monkeypatch.setenv("FBGEMM_TBE_REPORT_INPUT_PARAMS", "1")
    monkeypatch.setenv("FBGEMM_REPORT_INPUT_PARAMS_BUCKET", str(tmp_path))
    monkeypatch.setenv("FBGEMM_REPORT_INPUT_PARAMS_INTERVAL", "2")
    operator = make(ours, [(5, 8, "INT8"), (7, 4, "FP32")], index_remapping=[ints(*[0] * 50), None])
    operator.initialize_weights()
    for _ in range(4):
        operator(ints(49, -1, 3, 6, 6, -1), ints(0, 2, 3, 4, 6))
    names = [f"tbe-{operator.uuid}-config-estimation-{iteration}.json" for iteration in (0, 2)]
    assert sorted(path.name for path in tmp_path.iterdir()) == names
    report = json.loads((tmp_path / names[0]).read_text())
    assert (report["Es"], report["Ds"], report["pooling_params"]["L"]) == ([50, 7], [8, 4], 1)

    monkeypatch.delenv("FBGEMM_TBE_REPORT_INPUT_PARAMS")
    (tmp_path / names[0]).unlink()
    pickle.loads(pickle.dumps(operator))(ints(1, 2), ints(0, 1, 2))
    assert [path.name for path in tmp_path.iterdir()] == names[1:]


def test_the_monitors_package_leaves_the_parameters_reporter_unloaded(monkeypatch):
    package = "holdall.compat.fbgemm_gpu.tbe.monitoring"
    monkeypatch.setattr(ours_tbe, "monitoring", ours_tbe.monitoring)
    for name in [name for name in sys.modules if name.startswith(package)]:
        monkeypatch.delitem(sys.modules, name)
    assert importlib.import_module(package).TBEStatsReporter.__name__ == "TBEStatsReporter"
    assert f"{package}.bench_params_reporter" not in sys.modules


@pytest.mark.parametrize("seed", range(12))
def test_fp8_tables_beside_others(seed):
    rng = np.random.default_rng(seed)
    pooling, output = ("SUM", "MEAN", "NONE")[seed % 3], ("FP32", "BF16")[seed % 2]
    specs = [(40, 8, "FP8"), (30, 8, "INT4"), (20, 8 if pooling == "NONE" else 24, "FP8")]
    options = {"fp8_exponent_bits": 3, "fp8_exponent_bias": 5, "row_alignment": 16} if seed % 4 == 0 else {}
    if seed % 5 == 0:
        options["index_remapping"] = [ints(*rng.integers(-1, rows, 20)) for rows, _, _ in specs]
    else:
        options["feature_table_map"] = [2, 0, 1, 0]
    torch.manual_seed(seed)
    rows = [
        (torch.randint(256, (rows, dim), dtype=torch.uint8), None)
        if kind == "FP8"
        else fbgemm_rows(torch.randn(rows, dim), kind)
        for rows, dim, kind in specs
    ]
    operator = make(ours, specs, pooling, output, weight_lists=rows, **options)
    # FBGEMM's FP8 kernel gives up at a pruned id, so there it only decodes the tables.
    for table in (0, 2) if "index_remapping" in options else ():
        (height, dim, _), fp8 = specs[table], {name: its for name, its in options.items() if "fp8" in name}
        decoder = make(theirs, [specs[table]], "NONE", weight_lists=[rows[table]], **fp8)
        specs[table] = height, dim, "FP32"
        rows[table] = fbgemm_rows(decoder(ints(*range(height)), ints(0, height)), "FP32")
    real = make(theirs, specs, pooling, output, weight_lists=rows, **options)
    offsets = ints(0, *rng.integers(0, 5, 24).cumsum())
    indices = ints(*rng.integers(0, 20, int(offsets[-1])))
    weights = torch.rand(len(indices)) if seed % 3 == 0 else None
    expected = real(indices, offsets, weights)
    for lookup in (operator, pickle.loads(pickle.dumps(operator))):
        torch.testing.assert_close(
            lookup(indices, offsets, weights), expected, atol=1e-4, rtol=8e-3 * (seed % 2) + 1e-6
        )


@pytest.mark.parametrize("pooling", ["MEAN", "NONE"])
def test_fp8_tables_treat_bad_batches_as_others_do(pooling):
    codes = torch.arange(40, 80, dtype=torch.uint8).view(5, 8)
    values = codes.view(torch.float8_e4m3fn).float().view(torch.uint8)
    fp8, fp32 = (
        make(ours, [(5, 8, kind)] * 2, pooling, weight_lists=[(rows, None), (rows.flip(0), None)])
        for kind, rows in (("FP8", codes), ("FP32", values))
    )
    for offsets in [(0, 2, 3, 4, 5), (1, 4, 2, 9, 3), (0, 0, 0, 0, 5), (-1, 5, 5, 5, 5)]:
        batch = ints(4, -1, 9, -3, 2), ints(*offsets)
        assert torch.equal(fp8(*batch), fp32(*batch))
        assert fp8.bounds_check_warning == fp32.bounds_check_warning > 0
    assert torch.equal(fp8(ints(), ints(0, 0, 0)), fp32(ints(), ints(0, 0, 0)))
    with pytest.raises(ValueError, match="fp8_exponent_bits must be from 1 to 7"):
        make(ours, [(5, 8, "FP8")], fp8_exponent_bits=8)


@pytest.mark.parametrize("alignment", [1, 16])
def test_an_int8_output_copies_whole_rows(alignment):
    specs = [(5, 8, "INT8"), (7, 8, "INT8")]
    operator, real = make_both(specs, pooling="NONE", output="INT8", row_alignment=alignment)
    batch = ints(4, 0, 4, 6, 1), ints(0, 3, 5)
    for lookup in (operator, torch.fx.symbolic_trace(lambda ids, offsets: operator.forward(ids, offsets))):
        torch.testing.assert_close(lookup(*batch), real(*batch))
    operator.set_index_remappings([ints(-1, 4), None])
    pruned = operator(ints(0, 1, 6), ints(0, 2, 3))
    assert not pruned[0].any()
    assert torch.equal(pruned[1:], real(ints(4, 6), ints(0, 1, 2)))
    for kind, output in (("FP16", "INT8"), ("INT8", "INT4"), ("INT2", "INT2"), ("FP8", "FP8")):
        with pytest.raises(NotImplementedError, match=f"output_dtype={output}"):
            make(ours, [(5, 8, kind)], "NONE", output)


@pytest.mark.parametrize("ids", [(4, 0, 4, 6, 1), ()])
def test_an_int4_output_copies_whole_rows(ids):
    batch = ints(*ids), ints(0, min(3, len(ids)), len(ids))
    found, real = (
        its(*batch) for its in make_both([(5, 8, "INT4"), (7, 8, "INT4")], pooling="NONE", output="INT4")
    )
    assert (found.dtype, found.shape) == (real.dtype, real.shape)
    assert list(found.untyped_storage()) == list(real.untyped_storage())
