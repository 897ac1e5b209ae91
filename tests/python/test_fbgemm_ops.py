"""What TorchRec needs of FBGEMM besides the tables, each part against FBGEMM's own."""

import importlib
import itertools

import fbgemm_gpu.quantize_comm
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from holdall.compat import _ops
from holdall.compat.fbgemm_gpu import quantize_comm
from holdall.compat.fbgemm_gpu.split_embedding_configs import SparseType

_ops.register("holdall_as_fbgemm")
OURS, THEIRS = torch.ops.holdall_as_fbgemm, torch.ops.fbgemm
CPU = torch.device("cpu")
integers = pytest.mark.parametrize("dtype", [torch.int32, torch.int64])


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # Thousands of tiny parallel loops crawl on a busy machine.
    yield
    torch.set_num_threads(threads)


def same(name, *arguments, **keywords):
    actual, expected = (getattr(ops, name)(*arguments, **keywords) for ops in (OURS, THEIRS))
    assert_close(actual, expected, rtol=0, atol=0, msg=lambda text: f"{name}, {list(keywords)}: {text}")


def same_with_gradients(call, *inputs):
    results = []
    for ops in (OURS, THEIRS):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        outputs = call(ops, *leaves)
        outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
        sum(
            (output * torch.arange(output.numel()).view(output.shape).cos()).sum() for output in outputs
        ).backward()
        results.append((outputs, [leaf.grad for leaf in leaves]))
    assert_close(*results)


def offsets_of(lengths):
    return THEIRS.asynchronous_complete_cumsum(lengths)


def test_the_schemas_are_fbgemms():
    assert len(_ops.DEFINITIONS) > 30
    for name in _ops.DEFINITIONS:
        ours, theirs = (str(getattr(ops, name).default._schema).split("::")[1] for ops in (OURS, THEIRS))
        assert ours == theirs


@integers
@pytest.mark.parametrize("shape", [(0,), (1,), (9,), (3, 4)])
def test_running_sums(dtype, shape):
    for kind in ("complete", "inclusive", "exclusive"):
        same(f"asynchronous_{kind}_cumsum", torch.randint(9, shape, dtype=dtype))


@integers
@pytest.mark.parametrize("count", [0, 1, 12])
def test_operators_on_offsets(dtype, count):
    lengths, order = torch.randint(4, (count,), dtype=dtype), torch.randperm(count, dtype=dtype)
    offsets, total = offsets_of(lengths), int(lengths.sum())
    same("invert_permute", order)
    same("offsets_range", offsets, total)
    same("offsets_range", offsets, total + 3)
    if count:
        same("expand_into_jagged_permute", order, offsets, offsets_of(lengths[order]), total)
    for batch, values in itertools.product((1, 2), (torch.randn(2 * total), torch.randint(9, (2 * total,)))):
        same("segment_sum_csr", batch, offsets, values)
        same("segment_sum_csr", batch, offsets[count // 2 :], values.to(dtype))


def test_a_small_segment_after_a_large_one_keeps_its_digits():
    same("segment_sum_csr", 1, torch.tensor([0, 1, 3]), torch.tensor([1e20, 1.0, 0.5]))


@integers
@pytest.mark.parametrize("order", [[2, 0, 1], [1], [2, 2, 0, 1, 2], []])
@pytest.mark.parametrize(("batch", "longest"), [(1, 1), (4, 4), (2, 3000)])
def test_permuting_features(dtype, order, batch, longest):
    lengths, order = torch.randint(longest, (3, batch), dtype=dtype), torch.tensor(order, dtype=torch.int32)
    values = torch.randint(99, (int(lengths.sum()),), dtype=dtype)
    for weights, size in ((None, None), (torch.randn(len(values)), int(lengths[order].sum()))):
        same("permute_2D_sparse_data", order, lengths, values, weights, size)
        same("permute_2D_sparse_data_input1D", order, lengths.flatten(), values, batch, weights, size)
        same("permute_1D_sparse_data", order, lengths.sum(1, dtype=dtype), values.float(), weights, size)


def test_permuted_weights_have_gradients():
    lengths, order = torch.tensor([[1, 2], [0, 1], [2, 0]]), torch.tensor([2, 0, 1], dtype=torch.int32)
    same_with_gradients(
        lambda ops, weights: ops.permute_2D_sparse_data(order, lengths, torch.arange(6), weights)[2],
        torch.randn(6),
    )


def test_selecting_bags():
    lengths, chosen = torch.tensor([2, 0, 3, 1, 1, 2]), torch.tensor([2, 2, 0])
    values, weights = torch.arange(9), torch.randn(9)
    ends, new_ends = lengths.cumsum(0), lengths[chosen].cumsum(0)
    same("jagged_index_select_2d_forward_v2", torch.randn(9, 2), chosen, ends, new_ends)
    # FBGEMM has this one only on CUDA.
    actual = OURS.keyed_jagged_index_select_dim1(values, lengths, offsets_of(lengths), chosen, 3, weights)
    expected = THEIRS.permute_1D_sparse_data(torch.cat([chosen, chosen + 3]).int(), lengths, values, weights)
    assert_close(actual, [expected[1], expected[0], expected[2]])


@pytest.mark.parametrize("width", [0, 2, 5])
def test_padding(width):
    offsets = torch.tensor([0, 3, 3, 4, 7])
    same("jagged_to_padded_dense", torch.arange(7) + 2**60, [offsets.int()], [width], -1)
    same("jagged_to_padded_dense", torch.zeros(0), [offsets * 0], [width], 0.5)
    same("jagged_2d_to_dense", torch.randn(7, 3), offsets, width)
    if width:
        same_with_gradients(
            lambda ops, x: ops.jagged_to_padded_dense(x, [offsets], [width]), torch.randn(7, 3)
        )


@integers
@pytest.mark.parametrize("world", [1, 3, 300])
@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize("blocks_per_rank", [None, 2])
def test_dealing_ids_to_ranks(dtype, world, uneven, blocks_per_rank):
    for trial, (places, sequence, varied, keep) in enumerate(itertools.product((False, True), repeat=4)):
        sizes = torch.tensor([5, 0, 3, 4] if varied else [3] * 4, dtype=dtype)
        lengths = torch.randint(9 if trial else 1, (12,), dtype=dtype)
        ids = torch.randint(20 * world, (int(lengths.sum()),), dtype=dtype)
        ids[::5] = torch.randint(torch.iinfo(dtype).max, ids[::5].shape)
        # With boundaries, FBGEMM reads outside them for a negative id.
        ids[::7] *= 1 if uneven else -1
        options = {"keep_orig_idx": keep}
        if trial % 3 == 2:
            options["keep_orig_idx_per_feature"] = torch.tensor([True, False, False, True])
        if varied:
            options |= {"batch_size_per_feature": sizes, "max_B": 5}
        if uneven:
            options["block_bucketize_pos"] = [
                offsets_of(torch.randint(9, (world,), dtype=dtype)) for _ in sizes
            ]
        if blocks_per_rank:
            options["total_num_blocks"] = torch.full((4,), blocks_per_rank * world, dtype=dtype)
        arguments = lengths, ids, places, sequence, torch.tensor([7, 1, 0, 12], dtype=dtype), world
        name = "block_bucketize_sparse_features"
        same(name, *arguments, **options)
        same(name, *arguments, torch.randn(len(ids)), **options)
        same(f"{name}_inference", *arguments, return_bucket_mapping=sequence, **options)
        same(f"{name}_2d_weights", *arguments, torch.randn(len(ids), 2), 2, **options)


@pytest.mark.parametrize("side_by_side", [False, True])
def test_selecting_rows(side_by_side):
    indices = torch.tensor([2, 0, 2, 1, 1, 0])
    counts = [3, 3] if side_by_side else [4, 2]
    same_with_gradients(
        lambda ops, x: ops.batch_index_select_dim0(x, indices, counts, [3, 2], [4, 8], side_by_side),
        torch.randn(28),
    )
    same_with_gradients(
        lambda ops, *inputs: ops.group_index_select_dim0(inputs, indices.split(3)),
        torch.randn(3, 4),
        torch.randn(2, 8),
    )


@pytest.mark.parametrize("groups", [[["c", "a"], ["d", "b"]], [["a", "d", "a"], ["c"], ["d", "a", "b"]]])
def test_regrouping(groups):
    inputs, plan = (
        (torch.randn(3, 6), torch.randn(3, 9)),
        ([["a", "b"], ["c", "d"]], [[2, 4], [8, 1]], groups),
    )
    same("kt_regroup_arguments", inputs[0], *plan)
    moves = THEIRS.kt_regroup_arguments(inputs[0], *plan)
    same_with_gradients(lambda ops, *x: ops.permute_multi_embedding(x, *moves), *inputs)
    same_with_gradients(lambda ops, *x: ops.regroup_keyed_tensor(x, *plan), *inputs)


@pytest.mark.parametrize("form", ["", "_split"])
def test_permuting_pooled_outputs(form):
    def made(package):
        module = importlib.import_module(f"{package}.permute_pooled_embedding_modules{form}")
        return getattr(module, f"PermutePooledEmbeddings{form[1:].title()}")([2, 5, 1], [2, 0, 1])

    ours, theirs = made("holdall.compat.fbgemm_gpu"), made("fbgemm_gpu")
    same_with_gradients(lambda ops, x: (ours if ops is OURS else theirs)(x), torch.randn(3, 8))
    lists = theirs._offset_dim_list, theirs._permute, theirs._inv_offset_dim_list, theirs._inv_permute
    name = f"permute_pooled_embs_auto_grad{form}"
    same_with_gradients(lambda ops, x: getattr(ops, name)(x, *lists), torch.randn(3, 8))
    assert ours(torch.zeros(0, 8)).shape == (0, 8)
    if form:
        assert_close(ours.state_dict(), theirs.state_dict())
    with pytest.raises(ValueError, match="each of 2 features once"):
        type(ours)([2, 2], [1, 1])


def test_gathering_shards():
    parts = [torch.randn(3, 4) for _ in range(3)]
    same("all_to_one_device", parts, CPU)
    same("sum_reduce_to_one", parts, CPU)
    same("merge_pooled_embeddings", parts, 3, CPU)
    same("merge_pooled_embeddings", parts, 4, CPU, 0)
    same("is_uvm_tensor", parts[0])


@pytest.mark.parametrize("bits", [8, 4, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_quantising_rows(bits, dtype):
    table = (torch.randn(400, 24) * torch.logspace(-7, 3, 400)[:, None]).to(dtype)
    table[0], table[1] = 0, 0.3
    name = "FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf"
    same(name, table, bits)
    same(name, table[:0], bits)
    assert getattr(OURS, name)(table.to("meta"), bits).shape == (400, 3 * bits + 4)


@pytest.mark.parametrize(
    ("precision", "scale"),
    [("FP32", None), ("FP16", None), ("FP16", 128), ("BF16", 4), ("FP8", None), ("INT8", None)],
)
def test_codecs_send_fbgemms_bytes(precision, scale):
    values = torch.randn(300, 32) * torch.logspace(-7, 6, 300)[:, None]
    values[0] = 3
    results = []
    for module in (quantize_comm, fbgemm_gpu.quantize_comm):
        codec = module.QuantizedCommCodec(module.SparseType[precision], scale)
        context = codec.create_context()
        sent = codec.encode(values, context)
        assert (sent.dtype, sent.numel()) == (codec.quantized_dtype, codec.calc_quantized_size(9600, context))
        results.append((sent, codec.padded_size(values, [32], 0, context), codec.decode(sent, context)))
    assert_close(results[0][:2], results[1][:2], rtol=0, atol=0)
    errors = (results[0][2] - results[1][2]).view(300, 32).abs()
    assert (errors <= (3e-7 if precision == "INT8" else 0) * values.abs().amax(1, keepdim=True)).all()


def test_a_compiled_function_can_call_them():
    def deal(ops, lengths, ids):
        lengths, ids, _ = ops.permute_2D_sparse_data(
            torch.tensor([1, 0], dtype=torch.int32), lengths, ids + 1
        )
        return ops.block_bucketize_sparse_features(
            lengths.flatten(), ids, False, True, torch.tensor([2, 3]), 2
        )

    batch = torch.tensor([[1, 2], [0, 1]]), torch.arange(4)
    assert_close(torch.compile(lambda: deal(OURS, *batch), backend="aot_eager")(), deal(THEIRS, *batch))


def test_what_is_missing_is_refused_by_name():
    from holdall.compat.fbgemm_gpu.tbe import ssd
    from holdall.compat.fbgemm_gpu.tbe.cache.kv_embedding_ops_inference import KVEmbeddingInference
    from holdall.compat.fbgemm_gpu.tbe.ssd.utils.partially_materialized_tensor import (
        PartiallyMaterializedTensor,
    )

    ids = torch.arange(2)
    classes = (
        ssd.SSDTableBatchedEmbeddingBags,
        ssd.KVZCHParams,
        KVEmbeddingInference,
        PartiallyMaterializedTensor,
    )
    calls = {cls.__name__: cls for cls in classes} | {
        "MX4": lambda: quantize_comm.QuantizedCommCodec(SparseType.MX4),
        "FP8 with a row_dim": lambda: quantize_comm.QuantizedCommCodec(SparseType.FP8, row_dim=32),
        "use_index_dedup": lambda: OURS.jagged_unique_indices(ids, ids, ids, ids),
        "HashZch": lambda: OURS.create_zch_buffer(8),
        "one jagged axis": lambda: OURS.jagged_to_padded_dense(ids, [ids, ids], [1, 1]),
    }
    for name, call in calls.items():
        with pytest.raises(NotImplementedError, match=name):
            call()


def test_arrays_that_do_not_fit_are_refused():
    ids, lengths = torch.arange(3), torch.tensor([1, 2])
    for message, call in {
        "permuted_lengths_sum is 2": lambda: OURS.permute_1D_sparse_data(ids[:2], lengths, ids, None, 2),
        "do not describe": lambda: OURS.block_bucketize_sparse_features(
            lengths * 2, ids, False, False, lengths, 2
        ),
        "no input has": lambda: OURS.regroup_keyed_tensor([torch.ones(1, 2)], [["a"]], [[2]], [["b"]]),
        "whole bytes": lambda: OURS.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(torch.ones(1, 3), 4),
    }.items():
        with pytest.raises(RuntimeError, match=message):
            call()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16])
def test_lengths_whose_sums_would_wrap_are_refused(dtype):
    for name in ("complete", "inclusive", "exclusive"):
        with pytest.raises(NotImplementedError, match="overflow"):
            getattr(OURS, f"asynchronous_{name}_cumsum")(torch.full((4,), 100, dtype=dtype))


def test_permuting_and_regrouping_need_no_values_to_be_traced():
    def rearranged(ops, first, second, order, offsets, lengths, values):
        keys, dims, groups = [["a", "b"], ["c"]], [[1, 2], [3]], [["c", "a"], ["b", "a"]]
        return [
            *ops.regroup_keyed_tensor([first, second], keys, dims, groups),
            ops.permute_pooled_embs_auto_grad(first, offsets, order, offsets, order),
            *ops.permute_2D_sparse_data(order.int(), lengths, values, None, 5)[:2],
        ]

    tensors = [torch.randn(2, 3), torch.randn(2, 3)]
    tensors += map(torch.tensor, ([1, 0], [0, 1, 3], [[1, 2], [0, 2]], [5, 6, 7, 8, 9]))
    expected = rearranged(THEIRS, *tensors)
    graph = make_fx(lambda *its: rearranged(OURS, *its), tracing_mode="fake")(*tensors)
    assert_close(graph(*tensors), expected)
    on_meta = rearranged(OURS, *(tensor.to("meta") for tensor in tensors))
    assert [tensor.shape for tensor in on_meta] == [tensor.shape for tensor in expected]
