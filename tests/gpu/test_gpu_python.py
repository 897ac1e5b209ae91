"""The NumPy operator and the trainer on each GPU, and PyTorch's CUDA tensors on the simulated one."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import holdall
from holdall import Table, optim

TABLES = [Table(50, 8, init_bound=1), Table(7, 3, precision="fp16", init_bound=1)]
IDS, OFFSETS = [1, 2, 2, 0, 6], [0, 2, 3, 3, 5]


@pytest.fixture(params=["opencl", "cuda"])
def kind(request, require_gpu):
    return require_gpu(request.param)


def step(tables):
    output = tables.forward(IDS, OFFSETS)
    tables.backward(output)
    return output


def test_tables_learn_as_on_the_cpu_and_move_with_their_state(kind):
    expected, tables = (holdall.EmbeddingTables(TABLES, optim.Adam(0.1), device=d) for d in ("cpu", kind))
    assert tables.device == f"{kind}:0"
    for move in (
        lambda its: pickle.loads(pickle.dumps(its)),
        lambda its: its.to("cpu"),
        lambda its: its.to(kind),
    ):
        np.testing.assert_allclose(step(tables), step(expected), atol=2e-3)
        tables = move(tables)
    assert (tables.step, tables.device) == (3, f"{kind}:0")
    np.testing.assert_allclose(tables.weights(0), expected.weights(0), atol=1e-5)
    # Writing to a copy would be lost.
    with pytest.raises(ValueError, match="read-only"):
        tables.weights(0)[0] = 1
    tables.write_rows(0, 1, np.ones((2, 8), np.float32))
    assert (step(tables)[0, :8] == 2).all()


def test_a_bad_id_is_raised_at_once_and_changes_nothing(kind):
    tables = holdall.EmbeddingTables(TABLES, device=kind)
    with pytest.raises(IndexError, match="table 1"):
        tables.forward([1, 2, 2, 0, 7], OFFSETS)
    np.testing.assert_array_equal(step(tables), step(holdall.EmbeddingTables(TABLES)))


def test_a_pickle_opens_where_its_device_is_absent(kind):
    state = holdall.EmbeddingTables(TABLES, device=kind).__getstate__() | {"device": f"{kind}:99"}
    tables = object.__new__(holdall.EmbeddingTables)
    with pytest.warns(UserWarning, match="loaded on the CPU"):
        tables.__setstate__(state)
    np.testing.assert_array_equal(step(tables), step(holdall.EmbeddingTables(TABLES)))


def test_the_trainer_and_a_loaded_model_take_a_device(kind, ratings, tmp_path):
    options = {"label": "rating>=4", "epochs": 1, "model": "fm"}
    holdall.train(ratings, device=kind, out=tmp_path / "run", **options)
    expected = holdall.train(ratings, **options).predict(ratings)
    for device in (kind, None):
        np.testing.assert_allclose(
            holdall.load(tmp_path / "run", device=device).predict(ratings), expected, atol=1e-3
        )


def test_a_card_without_code_is_refused_and_passed_over(simulated_cuda):
    program = """
import holdall, pytest
with pytest.raises(ValueError, match="cannot lie on cuda:0 .*sm_60, and this build has code for sm_75"):
    holdall.EmbeddingTables([holdall.Table(5, 4)], device="cuda")
tables = holdall.EmbeddingTables([holdall.Table(5, 4)], device="auto")
print(tables.device, holdall.Event(device_type="cuda").device)
"""
    result = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | simulated_cuda | {"HOLDALL_SIMULATE_AN_OLD_CARD": "1"},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.stdout == "cpu:0 cuda:0\n", result.stderr
    assert "So they are on the CPU" in result.stderr


@pytest.mark.parametrize(
    "request_", ["dist.is_backend_available('nccl')", "dist.init_process_group('nccl', rank=0, world_size=1)"]
)
def test_pytorch_imports_after_the_nccl_back_end_was_asked_for(request_):
    program = f"""
import contextlib, holdall.distributed as dist
with contextlib.suppress(ValueError):
    {request_}
import torch
print(torch.ones(2).sum().item())
"""
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=600, check=False
    )
    assert result.stdout == "2.0\n", result.stderr


def test_pytorchs_tensors_on_the_simulated_device(simulated_cuda, command):
    """On a real GPU, `make gpu-check` runs the same cases."""
    cases = Path(__file__).with_name("cuda_cases.py")
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            f"--holdall={command.program}",
            cases,
        ],
        env=os.environ | simulated_cuda | {"HOLDALL_SIMULATE_WITH_HOST_MEMORY": "1"},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]
