import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def run(*arguments):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        cwd=ROOT,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        check=False,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stdout


def run_together(*commands):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda command: run(*command), commands))


def test_an_unchanged_torchrec_model_trains_to_the_same_weights_on_two_ranks(tmp_path):
    run_together(*([HERE / "torchrec_job.py", rank, tmp_path / "rendezvous"] for rank in (0, 1)))


def test_torchrec_without_fbgemm_gets_fbgemms_numbers_on_two_ranks(tmp_path):
    for library in ("fbgemm", "holdall"):
        run_together(*([HERE / "torchrec_alone_job.py", library, rank, tmp_path] for rank in (0, 1)))
    for rank in (0, 1):
        ours, theirs = (torch.load(tmp_path / f"{library}-{rank}.pt") for library in ("holdall", "fbgemm"))
        assert len(ours) == 7
        torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("source", ["generated", "criteo"])
def test_the_dlrm_example_has_one_loss_curve_with_either_import(source, request, command, tmp_path):
    if source == "criteo":
        data = request.getfixturevalue("real_data") / "criteo/train.tsv.gz"
    else:
        data = tmp_path / "log.tsv"
        command.run("generate", "--rows", 31_000, "--out", data)
    outputs = run_together(*(["examples/dlrm.py", data, "--library", name] for name in ("holdall", "fbgemm")))
    ours, theirs = ([float(loss) for loss in re.findall(r"loss (\S+)", output)] for output in outputs)
    assert ours == pytest.approx(theirs, abs=2e-5)
    assert ours[-1] < ours[0] - 0.01


def test_the_benchmark_runs_every_case(tmp_path):
    workloads = tmp_path / "workloads.json"
    workloads.write_text(
        '{"workloads": {"tiny": {"rows": [50, 9], "dim": 8, "batch": 4, "bag": 2, "ragged": true}}}'
    )
    table = run(
        "-m", "benchmarks.peers", "--file", workloads, "--seconds", 0, "--chart", tmp_path / "chart.svg"
    )
    assert len(re.findall(r"\*\*[0-9.]+×\*\*", table)) == 13
    assert "SGD, fp32" in (tmp_path / "chart.svg").read_text()


def test_the_gpu_benchmark_runs_every_case_on_the_cpu(tmp_path):
    workloads = tmp_path / "workloads.json"
    workloads.write_text('{"workloads": {"tiny": {"rows": [50, 9], "dim": 8, "batch": 4, "bag": 2}}}')
    table = run("-m", "benchmarks.gpu", "--file", workloads, "--rounds", 1, "--device", "cpu")
    assert (table.count("×"), table.count("GB/s")) == (14, 2)
