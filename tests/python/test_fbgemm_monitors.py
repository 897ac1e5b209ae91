import json
import time

import numpy as np
import pytest
import torch
from fbgemm_gpu.tbe.bench import TBEDataConfig as RealConfig
from fbgemm_gpu.tbe.monitoring.bench_params_reporter import TBEBenchmarkParamsReporter as RealReporter

import holdall
from holdall import monitoring
from holdall.compat.fbgemm_gpu import split_table_batched_embeddings_ops_training as ops
from holdall.compat.fbgemm_gpu.tbe.bench import TBEDataConfig
from holdall.compat.fbgemm_gpu.tbe.monitoring import AsyncSeriesTimer
from holdall.compat.fbgemm_gpu.tbe.monitoring.bench_params_reporter import TBEBenchmarkParamsReporter

SPECS = [(20_000, 8), (3001, 16)]


def zipf_ids(rng, exponent, rows, count):
    weights = np.arange(1, rows + 1.0) ** -exponent
    return rng.permutation(rows)[rng.choice(rows, count, p=weights / weights.sum())]


def ragged_batch():
    rng = np.random.default_rng(0)
    lengths = [rng.poisson(mean, 1000) for mean in (3, 9)]
    ids = [zipf_ids(rng, 1.1, rows, its.sum()) for (rows, _), its in zip(SPECS, lengths, strict=True)]
    return torch.tensor(np.concatenate(ids)), torch.tensor(np.concatenate([[0], *lengths]).cumsum())


def written_by(reporter, folder, **options):
    rows, dims = torch.tensor(SPECS).T
    reporter(1, bucket=str(folder), path_prefix="in").report_stats(
        rows, dims, 0, *ragged_batch(), "op", embedding_specs=SPECS, feature_table_map=[0, 1], **options
    )
    return (folder / "in/tbe-op-config-estimation-0.json").rename(folder / f"{reporter.__module__}.json")


@pytest.mark.parametrize("sizes", [None, [[400, 600], [300, 700]]])
def test_the_file_is_fbgemms_but_for_the_fit(tmp_path, sizes):
    ours, theirs = (
        json.loads(written_by(reporter, tmp_path, batch_size_per_feature_per_rank=sizes).read_text())
        for reporter in (TBEBenchmarkParamsReporter, RealReporter)
    )
    assert TBEDataConfig.from_dict(theirs).validate().dict() == theirs
    RealConfig.from_json(json.dumps(ours)).validate()
    fits = ([config["indices_params"], *config["indices_params_list"]] for config in (ours, theirs))
    for fit, real in zip(*fits, strict=True):
        assert fit["heavy_hitters"] == pytest.approx(real["heavy_hitters"])
        real.update({key: fit[key] for key in ("heavy_hitters", "zipf_q", "zipf_s")})
    assert json.dumps(ours) == json.dumps(theirs)


def test_each_library_reads_the_others_file(tmp_path, command):
    ids, offsets = ragged_batch()
    result = command.json("bench", written_by(RealReporter, tmp_path), "--seconds", 0)["results"][0]
    assert result["ids_per_step"] == pytest.approx(len(ids), rel=0.02)
    assert result["table_bytes"] == pytest.approx(sum(rows * dim * 4 for rows, dim in SPECS), rel=0.01)

    tables = holdall.EmbeddingTables([holdall.Table(*spec) for spec in SPECS])
    tables.add_monitor(monitoring.BenchmarkParamsReporter(tmp_path / "native.json", steps=1))
    tables.forward(ids, offsets)
    assert RealConfig.from_json((tmp_path / "native.json").read_text()).validate().Es == [20_000, 3001]


@pytest.mark.parametrize("exponent", [0.8, 1.0, 1.25, 1.5])
def test_a_known_exponent_is_recovered_from_int32_ids(tmp_path, exponent):
    ids = torch.tensor(zipf_ids(np.random.default_rng(1), exponent, 1_000_000, 20_000), dtype=torch.int32)
    config = TBEBenchmarkParamsReporter(1, bucket=str(tmp_path)).extract_params(
        torch.tensor([1_000_000]), torch.tensor([4]), ids, torch.arange(0, 20_001, 10, dtype=torch.int32)
    )
    assert config.indices_params.zipf_s == pytest.approx(exponent, abs=0.1)
    assert (config.indices_params.index_dtype, config.pooling_params.L) == (torch.int32, 10)


def test_the_environment_turns_the_reporter_on(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FBGEMM_TBE_REPORT_INPUT_PARAMS", "1")
    monkeypatch.setenv("FBGEMM_TBE_REPORTING_BUCKET", str(tmp_path))
    for name, value in {"INTERVAL": "2", "ITER_START": "1", "ITER_END": "4", "PATH_PREFIX": "a/b"}.items():
        monkeypatch.setenv(f"FBGEMM_REPORT_INPUT_PARAMS_{name}", value)
    operator = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(2, 4, 3, 0), (5, 4, 3, 0)], bounds_check_mode=ops.BoundsCheckMode.IGNORE
    )
    assert holdall.compat.operators()[-1] is operator
    for _ in range(7):
        operator(torch.tensor([1, 0, 77, 0]), torch.tensor([0, 4, 4])).sum().backward()
    files = sorted((tmp_path / "a/b").iterdir())
    assert [file.name for file in files] == [
        f"tbe-{operator.uuid}-config-estimation-{k}.json" for k in (1, 3)
    ]
    config = TBEDataConfig.from_json(files[0].read_text()).validate()
    assert [ids.heavy_hitters.tolist() for ids in config.indices_params_list] == [[0.75, 0.25], []]
    assert not caplog.messages

    monkeypatch.setenv("FBGEMM_REPORT_INPUT_PARAMS_BUCKET", str(tmp_path / "missing"))
    with pytest.raises(ValueError, match="not an existing folder"):
        ops.SplitTableBatchedEmbeddingBagsCodegen([(2, 4, 3, 0)])


def test_the_timer_delivers_finished_spans_in_order():
    spans, stream = [], holdall.Stream()
    timer = AsyncSeriesTimer(lambda context, milliseconds: spans.append((context, milliseconds)))
    with timer.recording("queued", stream):
        stream.enqueue(time.sleep, 0.03)
        with pytest.raises(AssertionError, match="already open"):
            timer.start()
    stream.synchronize()
    with timer.recording("inline"):
        time.sleep(0.01)
    assert [context for context, _ in spans] == ["queued", "inline"]
    assert spans[0][1] >= 30
    assert spans[1][1] >= 10
