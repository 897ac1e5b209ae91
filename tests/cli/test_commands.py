import csv
import gzip
import io
import json
import os
import pty
import shutil
import subprocess

import pytest
from safetensors.numpy import load_file

COMMANDS = ["train", "eval", "predict", "inspect", "generate", "bench", "config"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(holdall, command):
    assert command in holdall.run("--help").stdout
    assert f"  holdall {command}" in holdall.run(command, "--help").stdout


def test_train_reports_what_it_held_back(holdall, ratings):
    result = holdall.run("train", ratings, "--time", "day", "--epochs", 2, "--model", "fm", "--json")
    report = json.loads(result.stdout)
    assert (report["train"]["rows"], report["train"]["epochs"], report["valid"]["rows"]) == (3600, 2, 400)
    assert report["train"]["examples_per_second"] > 0
    assert 'the latest by "day"' in result.stderr
    assert "\r" not in result.stderr


def test_options_take_one_value_and_files_may_follow(holdall, ratings, tmp_path):
    first, second = (shutil.copy(ratings, tmp_path / name) for name in ("first.csv", "second.csv"))
    report = holdall.json("train", "--valid", ratings, first, second, "--ignore", "day", "--epochs", 1)
    assert (report["train"]["rows"], report["valid"]["rows"]) == (8000, 4000)


def test_a_terminal_gets_a_progress_bar(holdall, ratings):
    screen, terminal = pty.openpty()
    command = [holdall.program, "train", ratings, "--epochs", "1"]
    subprocess.run(command, stderr=terminal, env={"TERM": "xterm"}, timeout=60, check=True)
    shown = os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)
    assert b"\repoch 1 [" in shown


def test_a_pipe_reads_like_a_file(holdall, model, ratings):
    piped = holdall.run("predict", model, "/dev/stdin", input=ratings.read_text())
    assert piped.stdout == holdall.run("predict", model, ratings).stdout


def test_kept_columns_stay_text(holdall, model, tmp_path):
    path = tmp_path / "new.csv"
    path.write_text('item,note,user\ni1,"a,""b""",3\nunseen,=1+1,-4\n')
    rows = list(
        csv.reader(
            io.StringIO(holdall.run("predict", model, path, "--keep", "note", "--keep", "user").stdout)
        )
    )
    assert [row[:2] for row in rows] == [['a,"b"', "3"], ["'=1+1", "-4"]]
    assert holdall.json("predict", model, path, "--keep", "note") == {
        "rows": 2,
        "predictions": [float(row[2]) for row in rows],
        "kept": {"note": ['a,"b"', "=1+1"]},
    }


def test_a_late_bad_line_leaves_no_predictions(holdall, model, tmp_path):
    path = tmp_path / "new.csv"
    path.write_text("user,item\n" + "1,i1\n" * 1_500_000 + "1\n")
    assert "new.csv:1500002" in holdall.error("predict", model, path)


def test_inspect_data(holdall, ratings):
    summary = holdall.json("inspect", ratings, "--ignore", "day", "--kind", "item=list")
    assert (summary["rows"], summary["label"]) == (4000, "rating")
    assert [column["kind"] for column in summary["columns"]] == [
        "category",
        "list",
        "label",
        "number",
        "ignored",
    ]
    assert summary["columns"][0]["distinct"] == 30


def test_other_tools_can_open_a_model(holdall, model):
    tensors = load_file(model / "weights.safetensors")
    for table in holdall.json("inspect", model)["tables"]:
        assert tensors[f"table.{table['name']}.weight"].shape == (table["rows"], table["dim"])
    assert load_file(model / "vocabularies.safetensors")["table.user.keys"].shape == (30,)


def test_a_saved_config_repeats_the_run(holdall, model, ratings, tmp_path):
    holdall.run(
        "train", ratings, "--config", model / "config.toml", "--threads", 1, "--out", tmp_path / "again"
    )
    assert (tmp_path / "again/weights.safetensors").read_bytes() == (
        model / "weights.safetensors"
    ).read_bytes()


def test_generated_logs_are_reproducible_and_learnable(holdall, tmp_path):
    holdall.run("generate", "--rows", 30000, "--out", tmp_path / "a.tsv", "--threads", 1)
    holdall.run("generate", "--rows", 30000, "--out", tmp_path / "b.tsv.gz", "--threads", 3)
    text = (tmp_path / "a.tsv").read_bytes()
    assert gzip.decompress((tmp_path / "b.tsv.gz").read_bytes()) == text
    assert [line.count(b"\t") for line in text.splitlines()] == [39] * 30000
    assert (
        holdall.json("train", tmp_path / "a.tsv", "--model", "linear", "--epochs", 2)["valid"]["auc"] > 0.65
    )


def test_bench_runs_a_workload_file(holdall, tmp_path):
    path = tmp_path / "tiny.json"
    path.write_text('{"rows": [10, 1000], "dim": [4, 24], "batch": 64, "bag": 3}')
    results = holdall.json("bench", path, "--seconds", 0, "--cores", 8)["results"]
    assert all(result["serial_share"] > 0 and result["projected_speed_up"] > 0 for result in results)
    assert [(result["optimizer"], result["ids_per_step"]) for result in results] == [
        ("sgd", 384),
        ("rowwise_adagrad", 384),
    ]
    path.write_text('{"rows": [10], "dim": 4, "batch": 64, "bags": 3}')
    assert 'did you mean "bag"' in holdall.error("bench", path)


def test_later_sources_win_and_are_named(holdall, tmp_path):
    path = tmp_path / "run.toml"
    path.write_text(
        "[model]\ndim = 1\ndropout = 0.5\n[train]\nepochs = 1\n[[columns]]\nname = 'a.b'\nwidth = 4\n"
    )
    env = {"HOLDALL_MODEL_DIM": "2", "HOLDALL_TRAIN_EPOCHS": "2"}
    config = holdall.json("config", "--config", path, "--set", "model.dim=3", env=env)
    assert {
        key: (config[key]["value"], config[key]["origin"]) for key in config if key.startswith("model.d")
    } == {
        "model.dim": (3, "--set"),
        "model.dropout": (0.5, f"file {path}:3"),
    }
    assert config["train.epochs"]["origin"] == "environment HOLDALL_TRAIN_EPOCHS"
    assert config["columns"]["value"][0]["width"] == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], 'did you mean "train"'),
        (["train"], "DATA is required"),
        (["train", "absent.csv"], "absent.csv: No such file"),
        (["train", "DATA", "--epoch", "3"], 'did you mean "--epochs"'),
        (["train", "DATA", "--epochs", "0"], "--epochs: train.epochs: must be at least 1"),
        (["train", "DATA", "--model", "deep"], 'did you mean "deepfm"'),
        (["train", "DATA", "--set", "model.dmi=4"], 'did you mean "model.dim"'),
        (["train", "DATA", "--seed", "1", "--set", "train.seed=2"], "disagree"),
        (["train", "DATA", "--kind", "user=categry"], 'did you mean "category"'),
        (["train", "DATA", "--kind", "item=number"], 'ratings.csv:2: column "item"'),
        (["train", "DATA", "--test", "DATA", "DATA"], "repeat --test"),
        (["train", "DATA", "--device", "cuda:99"], "cuda"),
        (["train", "DATA", "--out", "DATA"], "is a file"),
        (["eval", "MODEL", "DATA", "--set", "model.dim=4"], "no effect on `holdall eval`"),
        (["predict", "MODEL", "DATA", "--json", "--keep", "user", "--keep", "user"], '"user" twice'),
        (["eval", "DATA", "DATA"], "not a model folder"),
        (["inspect", "MODEL", "--label", "x"], "applies to data"),
        (["generate", "--rows", "-1", "--out", "x"], "from 1 to"),
        (["bench", "critoe"], 'did you mean "criteo"'),
    ],
)
def test_bad_usage_is_explained(holdall, ratings, model, arguments, message):
    assert message in holdall.error(
        *({"DATA": ratings, "MODEL": model}.get(word, word) for word in arguments)
    )


def test_a_diverging_run_fails_and_saves_nothing(holdall, ratings, tmp_path):
    arguments = ["train", ratings, "--set", "dense.learning_rate=1e30", "--out", tmp_path / "run"]
    assert "NaN" in holdall.error(*arguments, status=1)
    assert list(tmp_path.iterdir()) == []
