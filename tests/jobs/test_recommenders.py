"""A recommender has the click models' threads, ranks, checkpoints and nightly runs."""

import json
import signal

import jobs
import pytest
from runs import assert_same_run, running, stop_after_epoch
from stored import whole_tensors

LOG = ["--user", "user", "--item", "item"]


@pytest.fixture(scope="module", params=["two_tower", "sasrec"])
def options(request, plays):
    sides = ["--join", plays / "items.csv", "--join", plays / "users.csv"]
    settings = ["--set", "model.dim=16", "--set", "model.negatives=50", "--set", "train.batch_size=600"]
    return [plays / "plays.csv", *LOG, "--time", "day", "--model", request.param, *sides, *settings]


def test_threads_change_no_bit_and_ranks_only_the_last(command, options, plays, tmp_path):
    for threads in (1, 3):
        command.run("train", *options, "--epochs", 2, "--threads", threads, "--out", tmp_path / str(threads))
    assert_same_run(tmp_path / "3", tmp_path / "1")
    for kind in ("row", "column"):
        jobs.train(
            command.program,
            2,
            *options,
            "--epochs",
            2,
            "--set",
            f"sharding.kind={kind}",
            "--set",
            "sparse.optimizer=adagrad",
            "--out",
            tmp_path / kind,
        )
    command.run(
        "train", *options, "--epochs", 2, "--set", "sparse.optimizer=adagrad", "--out", tmp_path / "alone"
    )
    for kind in ("row", "column"):
        spread, alone = (whole_tensors(tmp_path / name, "weights") for name in (kind, "alone"))
        # The keys' bias changes no score, so Adam moves it by the rounding errors alone.
        for name in alone.keys() - {"dense.block.0.projection.bias"}:
            assert spread[name] == pytest.approx(alone[name], abs=1e-3), name
    start = [*jobs.launcher(command.program, "gloo", 3), command.program]
    for words in (
        ["eval", tmp_path / "row", plays / "later.csv"],
        ["recommend", tmp_path / "row", "--user", 3],
    ):
        spread, alone = json.loads(jobs.run([*start, *words, "--json"]).stdout), command.json(*words)
        if "lists" in alone:
            assert spread["lists"][0]["items"] == alone["lists"][0]["items"]
        else:
            assert (spread["ndcg"], spread["coverage"]) == pytest.approx((alone["ndcg"], alone["coverage"]))


def test_an_interrupted_run_ends_as_an_unbroken_one(command, options, tmp_path):
    long = [*options, "--epochs", 150, "--set", "train.patience=150", "--set", "train.checkpoint_every=250"]
    command.run("train", *long, "--out", tmp_path / "unbroken")
    with running(command, *long, "--out", tmp_path / "run") as process:
        assert "saved a checkpoint" in stop_after_epoch(process, 2, signal.SIGTERM)[0]
    command.run("train", *long, "--out", tmp_path / "run", "--resume")
    assert_same_run(tmp_path / "run", tmp_path / "unbroken")


@pytest.mark.parametrize("rate", [None, 1e6])
def test_each_night_adds_to_the_histories(command, plays, tmp_path, rate):
    run = tmp_path / "run"
    night = [*LOG, "--init-from", run, "--out", run, "--resume"]
    command.run("train", plays / "plays.csv", *night)
    assert command.json("train", plays / "plays.csv", *night)["train"]["repeat"]
    before = whole_tensors(run, "weights")["table.item.weight"]
    (tmp_path / "day.csv").write_text((plays / "later.csv").read_text() + "new,i0,1,1\nnew,fresh,2,1\n")
    result = command.json(
        "train", tmp_path / "day.csv", *night, *(["--set", f"sparse.learning_rate={rate}"] if rate else [])
    )
    assert result["valid"]["ndcg_at_100"] >= result["start"]["ndcg_at_100"]
    if rate:
        assert result["train"]["best_epoch"] == 0
        assert (whole_tensors(run, "weights")["table.item.weight"][: len(before)] == before).all()
    lists = {its["user"]: its for its in command.json("recommend", run, "-k", 1000)["lists"]}
    rows = [
        line.split(",")
        for path in (plays / "plays.csv", tmp_path / "day.csv")
        for line in path.read_text().split()[1:]
    ]
    assert sum(len(its["items"]) for its in lists.values()) == 301 * 181 - len(rows)
    assert not any(item in lists[user]["items"] for user, item, *_ in rows)


@pytest.mark.parametrize("order", [[], ["--time", "day"]])
def test_only_what_the_weights_never_learnt_judges_them(command, plays, tmp_path, order):
    command.run(
        "train",
        plays / "plays.csv",
        *LOG,
        *order,
        "--set",
        "data.holdout=0",
        "--epochs",
        2,
        "--out",
        tmp_path / "a",
    )
    (tmp_path / "day.csv").write_text(
        "".join((plays / "later.csv").read_text().splitlines(keepends=True)[:201])
    )
    flags = [tmp_path / "day.csv", "--set", "data.holdout=0.999999"]
    second = command.json("train", *flags, "--init-from", tmp_path / "a", "--out", tmp_path / "b")
    assert (second["start"]["users"], second["start"]["rows"]) == (100, 100 if order else 200)
    third = command.json("train", *flags, "--init-from", tmp_path / "b", "--seed", 5)
    assert third["start"] == second["valid"]


def test_the_monitors_see_its_steps(command, options, tmp_path):
    flags = ["--set", f"monitor.stats.jsonl={tmp_path}/stats.jsonl", "--set", "monitor.stats.interval=1"]
    command.run(
        "train",
        *options,
        "--epochs",
        1,
        *flags,
        "--set",
        f"monitor.params.path={tmp_path}/params.json",
        "--out",
        tmp_path / "run",
    )
    steps = json.loads((tmp_path / "run/metrics.json").read_text())["profile"]["steps"]
    lines = [json.loads(line) for line in (tmp_path / "stats.jsonl").read_text().splitlines()]
    assert {line["step"] for line in lines if "step" in line} == set(range(1, steps + 1))
    assert json.loads((tmp_path / "params.json").read_text())["T"] == 5
