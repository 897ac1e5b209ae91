import json
import os
import shutil
import threading
from html.parser import HTMLParser
from pathlib import Path

import pytest

LABEL = ("--label", "rating>=4", "--epochs", 2)


def sets(**values):
    return [
        word
        for key, value in values.items()
        for word in ("--set", f"monitor.{key.replace('__', '.')}={value}")
    ]


def every_monitor(folder):
    files = {
        "stats__jsonl": "stats.jsonl",
        "stats__prometheus": "more/stats.prom",
        "stats__trace": "trace.json",
    }
    files |= {"record__path": "batches.rec", "params__path": "params.json"}
    return sets(stats__log="true", stats__interval=5, **{key: folder / name for key, name in files.items()})


def test_monitors_change_no_bit_and_may_write_in_the_models_folder(holdall, ratings, tmp_path):
    plain, watched = tmp_path / "plain", tmp_path / "watched"
    holdall.run("train", ratings, *LABEL, "--out", plain)
    for _ in range(2):
        log = holdall.run("train", ratings, *LABEL, "--out", watched, *every_monitor(watched)).stderr
        assert not (watched / "report.html").exists()
        holdall.run("report", watched)
    for name in ("weights.safetensors", "config.toml"):
        assert (watched / name).read_bytes() == (plain / name).read_bytes()
    steps = json.loads((watched / "metrics.json").read_text())["profile"]["steps"]
    assert log.count(" distinct rows") == (watched / "stats.jsonl").read_text().count("\n") == steps // 5
    assert "holdall_ids_total" in (watched / "more/stats.prom").read_text()
    assert holdall.json("bench", watched / "batches.rec", "--seconds", 0)["results"][0]["batches"] == 100


def test_a_full_disk_is_reported_once_and_the_model_is_saved(holdall, ratings, tmp_path):
    options = sets(stats__jsonl="/dev/full", stats__interval=1)
    log = holdall.run("train", ratings, *LABEL, "--out", tmp_path / "run", *options).stderr
    assert log.count("No space left") == 1
    assert holdall.json("eval", tmp_path / "run", ratings)["auc"] > 0.5


def test_a_pipe_whose_reader_leaves_is_reported_once(holdall, ratings, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=lambda: (tmp_path / "pipe").open().close(), daemon=True).start()
    options = sets(record__path=tmp_path / "pipe")
    assert holdall.run("train", ratings, *LABEL, *options).stderr.count("Broken pipe") == 1


def test_settings_without_effect_or_that_would_lose_a_file_are_refused(holdall, ratings, tmp_path):
    for options, message in [
        (sets(stats__interval=5), "needs one of"),
        (sets(record__steps=5), "need monitor.record.path"),
        (sets(record__path=ratings), "would be lost"),
        (sets(stats__trace=tmp_path / "a", params__path=tmp_path / "a"), "are both"),
        (["--out", tmp_path / "b", *sets(stats__jsonl=tmp_path / "b/metrics.json")], "where the model"),
        (["--out", f"{tmp_path}/c/", *sets(stats__trace=tmp_path / "c")], "where the model"),
    ]:
        assert message in holdall.error("train", ratings, *LABEL, *options)
    assert (
        "saw none"
        in holdall.run("train", ratings, *LABEL, *sets(stats__log="true", stats__interval=999)).stderr
    )


def test_synthesised_criteo_traffic_repeats_rows_as_the_real_one_does(holdall, real_data, tmp_path):
    recording, params = tmp_path / "batches.rec", tmp_path / "params.json"
    options = sets(record__path=recording, params__path=params)
    holdall.run("train", real_data / "criteo/valid.tsv.gz", "--model", "fm", "--epochs", 1, *options)
    real, synthetic = holdall.json("bench", recording, params, "--seconds", 0)["results"][:2]
    assert synthetic["ids_per_step"] == pytest.approx(real["ids_per_step"], rel=0.02)
    assert synthetic["distinct_share"] == pytest.approx(real["distinct_share"], rel=0.1)


def test_bench_describes_a_workload_and_times_the_stats(holdall, tmp_path):
    shapes = {
        "rows": [30_000, 40],
        "dim": [8, 4],
        "bag": [6.5, 0.4],
        "batch": 500,
        "ragged": True,
        "zipf": 1.2,
    }
    (tmp_path / "shapes.json").write_text(json.dumps(shapes))
    options = sets(
        params__path=tmp_path / "params.json", stats__jsonl=tmp_path / "stats.jsonl", stats__interval=1
    )
    real = holdall.json("bench", tmp_path / "shapes.json", "--seconds", 0, *options)["results"][0]
    lines = [json.loads(line) for line in (tmp_path / "stats.jsonl").open()][:8]
    assert sum(table["distinct_rows"] for line in lines for table in line["tables"]) / 8 == pytest.approx(
        real["distinct_rows_per_step"]
    )
    assert "stats_overhead" in real
    again = sets(params__path=tmp_path / "again.json")
    synthetic = holdall.json("bench", tmp_path / "params.json", "--seconds", 0, *again)["results"][0]
    assert synthetic["distinct_share"] == pytest.approx(real["distinct_share"], rel=0.05)
    for name in ("params.json", "again.json"):
        params = json.loads((tmp_path / name).read_text())
        assert params["indices_params_list"][0]["zipf_s"] == pytest.approx(1.2, abs=0.1)
        assert params["pooling_params"]["Ls"] == pytest.approx([6.5, 0.4], rel=0.1)
        assert params["holdall"]["sigma_Ls"] == pytest.approx([6.5**0.5, 0.4**0.5], rel=0.15)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.texts.append(text)


def test_the_report_stands_alone_and_keeps_names_as_text(holdall, tmp_path):
    name, label = "<img src=x onerror=alert(1)>&amp;'", "</code><script>{0}"
    rows = [f"v{row % 10 if row % 4 else 0},{int(row % 3 == 0)}" for row in range(1000)]
    (tmp_path / "train.csv").write_text("\n".join([f"{name},{label}", *rows]))
    (tmp_path / "test.csv").write_text("\n".join([f"{name},{label}", "v1,1", "v1,0", "v2,0"]))
    folder = tmp_path / "<b>run"
    options = ("--test", tmp_path / "test.csv", "--label", label, "--set", "data.holdout=0", "--epochs", 2)
    scores = holdall.json("train", tmp_path / "train.csv", *options, "--out", folder)
    page = Page(Path(holdall.json("report", folder)["report"]))
    assert {name, label, "<b>run", f"{scores['test']['logloss']:.4f}", "Dense layers and loss"} <= set(
        page.texts
    )
    assert not page.tags & {"script", "img", "link", "b"}
    assert not page.attributes & {"src", "href", "onerror"}
    # Of 11 rows, 8 serve nine tenths of the lookups, row 0 has none, and the test rows use 2.
    row = page.texts[page.texts.index(name, page.texts.index("Tables")) :]
    assert (row[1], *row[4:8]) == ("11", "73%", "0%", "9.1%", "82%")


def test_calibration_holds_the_mean_prediction_and_label(holdall, ratings, tmp_path):
    holdall.run(
        "train", ratings, "--test", ratings, "--label", "rating", "--epochs", 3, "--out", tmp_path / "run"
    )
    bins = json.loads((tmp_path / "run/metrics.json").read_text())["profile"]["calibration"]
    labels = [float(line.split(",")[2]) for line in ratings.read_text().splitlines()[1:]]
    pairs = sorted(zip(holdall.predict(tmp_path / "run", ratings), labels, strict=True))
    assert len(bins) == 20
    for its in bins:
        some, pairs = pairs[: its["rows"]], pairs[its["rows"] :]
        means = [sum(values) / len(some) for values in zip(*some, strict=True)]
        assert [its["predicted"], its["observed"]] == pytest.approx(means, abs=1e-4)
    assert not pairs
    assert "RMSE" in Page(Path(holdall.json("report", tmp_path / "run")["report"])).texts


def test_a_model_without_a_profile_gets_a_report(holdall, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "saved/version-1", tmp_path / "old")
    holdall.run("report", folder)
    assert "did not keep its times" in (folder / "report.html").read_text()
    (folder / "report.html").write_text("my notes")
    assert "would be lost" in holdall.error("report", folder)


def test_devices_lists_the_kinds_and_the_rank(holdall, tmp_path):
    no_gpus = {"OCL_ICD_VENDORS": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    rank = {"SLURM_PROCID": "5", "SLURM_LOCALID": "1", "SLURM_NTASKS": "8"}
    result = holdall.json("devices", env=no_gpus | rank)
    counts = {kind["kind"]: kind["count"] for kind in result["devices"]}
    assert list(counts.items()) == [("cpu", 1), ("cuda", 0), ("xpu", 0), ("mps", 0), ("opencl", 0)]
    assert (result["default"], result["rank"], result["local_rank"], result["launcher"]) == (
        "cpu:0",
        5,
        1,
        "slurm",
    )
