"""Exported modules, in a process that cannot import Holdall."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import holdall
import holdall.torch
from holdall import optim

RUN = """
import sys, torch
sys.modules["holdall"] = None
outputs = torch.export.load(sys.argv[1]).module()(*torch.load(sys.argv[2]))
torch.save(outputs, sys.argv[2])
"""


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        shapes = [holdall.Table(9, 4), holdall.Table(6, 4, precision="fp16")]
        self.tables = nn.ModuleList(
            holdall.torch.EmbeddingTables(
                shapes, fused, pooling=pooling, feature_tables=[1, 0, 1], bounds_check=check
            )
            for pooling, fused, check in [
                ("sum", optim.Adam(0.1), "error"),
                ("mean", None, "ignore"),
                ("none", optim.SGD(0.1), "error"),
            ]
        )
        self.bag = holdall.torch.EmbeddingBag(6, 2, include_last_offset=True, optimizer=optim.SGD(0.1))
        self.rows = holdall.torch.Embedding(6, 2, padding_idx=1)

    def forward(self, ids, offsets, weights):
        summed, mean, unpooled = self.tables
        pooled = summed(ids, offsets, weights), mean(2 * ids - 1, offsets), self.bag(ids, offsets)
        return *pooled, unpooled(ids, offsets), self.rows(ids)


def batch_of(size):
    torch.manual_seed(size)
    offsets = nn.functional.pad(torch.randint(4, (3 * size,)).cumsum(0), (1, 0))
    return torch.randint(6, (offsets[-1],)), offsets, torch.rand(offsets[-1])


def test_an_exported_model_gives_the_same_numbers_for_other_batches(tmp_path):
    model, batch = Everything(), batch_of(7)
    program = torch.export.export(model, batch_of(4), dynamic_shapes=[[torch.export.Dim.DYNAMIC]] * 3)
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save(batch, tmp_path / "tensors")
    subprocess.run(
        [sys.executable, "-c", RUN, tmp_path / "model.pt2", tmp_path / "tensors"], check=True, timeout=120
    )
    torch.testing.assert_close(torch.load(tmp_path / "tensors"), model(*batch))
    with pytest.raises(IndexError):
        program.module()(batch[0] - 1, *batch[1:])


def test_data_parallel_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="DataParallel"):
        holdall.torch.Embedding(5, 2)._replicate_for_data_parallel()
