"""What an earlier release stored must open, and train on as it would have."""

import pickle
from pathlib import Path

import torch

import holdall
import holdall.compat.fbgemm_gpu.split_table_batched_embeddings_ops_training as ops
import holdall.torch
from holdall import Table, optim

SAVED = Path(__file__).parent / "saved"
IDS, OFFSETS = torch.tensor([1, 2]), torch.tensor([0, 1, 2])


def modules_after_one_step():
    modules = [
        holdall.torch.EmbeddingTables([Table(3, 2)], optim.Adam(0.5)),
        holdall.torch.EmbeddingBag(3, 2, include_last_offset=True, sparse=True),
        ops.SplitTableBatchedEmbeddingBagsCodegen(
            [(3, 2, 3, 0)], optimizer=ops.OptimType.ADAM, learning_rate=0.5
        ),
        ops.DenseTableBatchedEmbeddingBagsCodegen([(3, 2)], use_cpu=True),
    ]
    # Its moments are parameters too, so they begin as ones.
    modules[2].set_optimizer_step(0)
    for module in modules:
        for weight in module.parameters():
            torch.nn.init.ones_(weight)
        module(IDS, OFFSETS).square().sum().backward()
    return modules


def operator_after_one_step():
    tables = holdall.EmbeddingTables([Table(3, 2)], optim.Adam(0.5))
    tables.backward(tables(IDS, OFFSETS))
    return tables


def open_tables_after_one_step():
    tables = holdall.torch.OpenEmbeddingTables(
        [Table(3, 2)], optim.Adam(0.5), id_type=str, min_count=2, seed=0
    )
    tables(["a", "b", "a"], torch.tensor([0, 3])).square().sum().backward()
    return tables


def test_open_tables_and_an_inference_operator_of_version_1():
    state, inference = torch.load(SAVED / "open-and-inference-1.pt", weights_only=False)
    loaded, expected = (open_tables_after_one_step() for _ in range(2))
    loaded(["c", "c"], OFFSETS).sum().backward()
    loaded.load_state_dict(state)
    for tables in (loaded, expected):
        tables(["b", "a"], OFFSETS).square().sum().backward()
    assert loaded.vectors(0)[0] == ["a", "b"]
    torch.testing.assert_close(loaded.vectors(0)[1], expected.vectors(0)[1])
    assert inference(IDS, OFFSETS).tolist() == [[15, 0], [1, 16]]


def test_whole_modules_of_version_1():
    loaded = torch.load(SAVED / "modules-1.pt", weights_only=False)
    for pair in zip(loaded, modules_after_one_step(), strict=True):
        outputs = []
        for module in pair:
            module(IDS, OFFSETS).square().sum().backward()
            outputs.append(module(IDS, OFFSETS))
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*(module.state_dict() for module in pair))


def test_an_operator_and_a_config_of_version_1():
    tables, config, saved_config = pickle.loads((SAVED / "objects-1.pickle").read_bytes())
    expected = operator_after_one_step()
    for each in (tables, expected):
        each.backward(each(IDS, OFFSETS))
    torch.testing.assert_close(tables.weights(0), expected.weights(0))
    assert config.model.dim == 5
    config.model.dim = 6
    assert config.load_config(saved_config).model.dim == 5
