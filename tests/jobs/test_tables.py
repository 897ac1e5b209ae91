"""Sharded tables from Python, with real processes."""

import sys

import distant_loops
import jobs
import pytest
import table_cases
import torch_cases

import holdall.torch


@pytest.mark.parametrize("case", torch_cases.CASES, ids=lambda case: case.__name__)
def test_with_pytorch(command, tmp_path, monkeypatch, case):
    monkeypatch.setenv("FOLDER", str(tmp_path / "checkpoint"))
    jobs.check_case(command.program, "torch_cases", "torch", 3, case)


@pytest.mark.parametrize("case", table_cases.CASES, ids=lambda case: case.__name__)
def test_with_numpy(command, ratings, tmp_path, monkeypatch, case):
    monkeypatch.setenv("RATINGS", str(ratings))
    monkeypatch.setenv("FOLDER", str(tmp_path / "run"))
    jobs.check_case(command.program, "table_cases", "gloo", 3, case)


def test_the_example_runs_under_torchrun():
    result = jobs.run(
        [*jobs.torchrun(2), sys.executable, jobs.HERE.parents[1] / "examples/sharded_tables.py"]
    )
    assert result.returncode == 0, result.stderr
    losses = [float(line.split()[-1]) for line in result.stdout.splitlines() if line.startswith("step")]
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize("accumulate", [False, True])
def test_open_tables_in_one_process_clip_scale_and_skip_as_torch_nn_does(accumulate):
    def make():
        shapes, optimizer = [holdall.Table(9, 6)] * 4, holdall.optim.SGD(0.1)
        return distant_loops.with_first_ids(
            holdall.torch.OpenEmbeddingTables(shapes, optimizer, accumulate=accumulate)
        )

    distant_loops.check(make, distant_loops.open_rows)
