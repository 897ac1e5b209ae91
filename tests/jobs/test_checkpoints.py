"""Interrupting `holdall train`, and going on."""

import contextlib
import json
import os
import random
import re
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import jobs
import pytest
from runs import assert_same_run, contents, mounted, running, stop_after_epoch

import holdall

EVERY = ["--set", "train.checkpoint_every=7"]


@pytest.fixture(scope="module")
def options(command, ratings):
    """It overfits, so the run returns to its best epoch and raises the prior.

    Which epoch is best depends on the processor's last bits, so it takes the first rate that suits.
    """
    settings = ["model.precision=fp16", "train.batch_size=64", "data.shuffle_rows=1000"]
    for rate in (0.04, 0.03, 0.05, 0.02, 0.06):
        flags = [word for its in (*settings, f"dense.learning_rate={rate}") for word in ("--set", its)]
        words = [ratings, "--label", "rating>=4", "--epochs", 12, *flags]
        train = command.json("train", *words)["train"]
        if 1 < train["best_epoch"] < train["epochs"]:
            return words
    pytest.fail("no learning rate overfits")


@pytest.fixture(scope="module")
def unbroken(command, options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken") / "run"
    train = command.json("train", *options, "--out", folder)["train"]
    assert 1 < train["best_epoch"] < train["epochs"]
    return folder


@pytest.fixture(scope="module")
def interrupted(command, options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("interrupted") / "run"
    with running(command, *options, *EVERY, "--out", folder) as process:
        stop_after_epoch(process, 2, signal.SIGTERM)
    return folder


@pytest.mark.parametrize("is_mount_point", [False, True])
def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(
    command, options, unbroken, tmp_path, is_mount_point
):
    rng, folder, kills = random.Random(0), tmp_path / "run", 0
    folder.mkdir()
    within = mounted("--bind", folder, folder) if is_mount_point else []
    while True:
        with running(command, *options, *EVERY, "--out", folder, "--resume", within=within) as process:
            if not any("held back" in line for line in process.stderr):
                assert process.wait(60) == 0
                break
            time.sleep(rng.random() * 0.005 * (5 + kills))
        assert process.returncode in (0, -signal.SIGKILL)
        assert len(list(folder.glob("checkpoints/*.*"))) <= 8
        kills += 1
    assert kills > 1
    assert_same_run(folder, unbroken)


@pytest.mark.parametrize("name", ["SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
def test_each_signal_that_asks_to_end_saves_first(command, options, tmp_path, name):
    number = getattr(signal, name)
    with running(command, *options, "--set", "train.patience=12", "--out", tmp_path) as process:
        resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
        log, status = stop_after_epoch(process, 1, number)
    assert (status, "saved a checkpoint" in log) == (-number, True)


@pytest.mark.parametrize("is_reading", [False, True])
def test_the_first_process_of_a_container_heeds_sigterm(command, options, tmp_path, is_reading):
    within = ["unshare", "--map-root-user", "--pid", "--kill-child"]
    if jobs.run([*within, "true"]).returncode != 0:
        pytest.skip("this machine lets no test make a namespace of process ids")
    os.mkfifo(tmp_path / "pipe")
    arguments = [tmp_path / "pipe" if is_reading else options[0], *options[1:], "--set", "train.patience=12"]
    with (
        running(command, *arguments, "--out", tmp_path / "run", within=within) as process,
        contextlib.ExitStack() as stack,
    ):
        if is_reading:
            stack.enter_context((tmp_path / "pipe").open("w"))
        else:
            assert any("epoch  1" in line for line in process.stderr)
        os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()), signal.SIGTERM)
        assert process.wait(60) == 128 + signal.SIGTERM
        assert ("saved a checkpoint" in process.stderr.read()) != is_reading


def test_sigterm_saves_first_in_python(ratings, tmp_path):
    script = (
        "import holdall, os, sys; holdall.train(sys.argv[1], 'rating', out=sys.argv[2],"
        f"on_epoch=lambda epoch: os.kill(os.getpid(), {signal.SIGTERM:d}))"
    )
    assert jobs.run([sys.executable, "-c", script, ratings, tmp_path]).returncode == -signal.SIGTERM
    epochs = []
    holdall.train(ratings, "rating", out=tmp_path, resume=True, on_epoch=epochs.append)
    assert epochs[0]["epoch"] == 2


@pytest.mark.parametrize("ranks", [1, 2])
def test_ctrl_c_saves_first(command, options, tmp_path, ranks):
    options = [*options, "--set", "train.patience=12", "--set", "sharding.kind=row", "--out"]
    with running(command, *options, tmp_path / "run", ranks=ranks) as process:
        log, status = stop_after_epoch(process, 2)
    assert "saved a checkpoint" in log
    assert status == (-signal.SIGINT if ranks == 1 else 128 + signal.SIGINT)
    shutil.copytree(tmp_path / "run", tmp_path / "moved")
    for name in ("run", "whole"):
        result = jobs.train(command.program, ranks, *options, tmp_path / name, "--resume")
    assert_same_run(tmp_path / "run", tmp_path / "whole")
    moved = jobs.train(command.program, 3 - ranks, *options, tmp_path / "moved", "--resume")
    assert moved["valid"] == pytest.approx(result["valid"], abs=0.01)


def test_sigterm_to_mpirun_saves_within_the_grace_time(command, options, tmp_path):
    mpirun = [*jobs.MPIRUN, "-n", 2, "--mca", "odls_base_sigkill_timeout", 3]
    options = [*options[:3], "--epochs", 100_000, "--set", "train.patience=0", "--out", tmp_path]
    with running(command, *options, within=mpirun) as process:
        log, _ = stop_after_epoch(process, 1, signal.SIGTERM)
    step = re.search(r"saved a checkpoint after step (\d+)", log)[1]
    with running(command, *options, "--resume") as process:
        assert any(f"resuming after step {step}," in line for line in process.stderr)


def test_python_saves_when_it_is_interrupted(ratings, tmp_path):
    def interrupt(epoch):
        if epoch["epoch"] == 2:
            signal.setitimer(signal.ITIMER_REAL, 0.001)

    arguments = {"label": "rating", "epochs": 40, "config": {"train.patience": 0, "train.batch_size": 32}}
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            holdall.train(ratings, out=tmp_path / "run", on_epoch=interrupt, **arguments)
    finally:
        signal.signal(signal.SIGALRM, before)
    epochs = []
    holdall.train(ratings, out=tmp_path / "run", resume=True, on_epoch=epochs.append, **arguments)
    assert epochs[0]["epoch"] > 2
    holdall.train(ratings, out=tmp_path / "whole", **arguments)
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_full_disk_keeps_the_last_checkpoint(command, options, unbroken, interrupted, tmp_path):
    folder = shutil.copytree(interrupted, tmp_path / "run")
    with running(command, *options, *EVERY, "--out", folder, "--resume") as process:
        assert any("resuming" in line for line in process.stderr)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
        assert "cannot write" in process.stderr.read()
        assert process.wait(60) == 1
    assert "resuming" in command.run("train", *options, "--out", folder, "--resume").stderr
    assert_same_run(folder, unbroken)


def test_each_damaged_file_is_named(command, options, interrupted, tmp_path):
    folder = shutil.copytree(interrupted, tmp_path / "run")
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert len(files) == 23
    for path in files:
        whole = path.read_bytes()
        path.write_bytes(whole[:-6] + bytes([whole[-6] ^ 1]) + whole[-5:])
        assert f"{path} is damaged" in command.error("train", *options, "--out", folder, "--resume")
        path.write_bytes(whole)


def test_only_the_same_run_resumes_and_nothing_else_destroys_it(
    command, options, interrupted, model, tmp_path
):
    folder = shutil.copytree(interrupted, tmp_path / "run")
    resume = [*options[1:], "--out", folder, "--resume"]
    stats = ["--set", f"monitor.stats.jsonl={folder}/stats.jsonl"]
    (folder / "stats.jsonl").write_text('{"format": "holdall-stats"}\n')
    before = contents(folder)
    assert "had train.seed = 0" in command.error("train", options[0], *resume, *stats, "--seed", 1)
    more = tmp_path / "more.csv"
    more.write_text(options[0].read_text() + "1,i1,5,1,2024-01-01\n")
    assert "other training rows" in command.error("train", more, *resume, *stats)
    with pytest.raises(ValueError, match="holds an interrupted run"):
        holdall.load(model).save(folder)
    assert "add --resume" in command.error("train", *options, "--out", folder, *stats)
    assert "needs --resume" in command.error("predict", folder, options[0])
    assert contents(folder) == before

    (folder / "checkpoints/notes.txt").write_text("mine")
    assert "resuming after step" in command.run("train", options[0], *resume).stderr
    finished = contents(folder)
    assert [name for name in finished if "/" in name] == ["checkpoints/notes.txt"]
    assert "nothing to do" in command.run("train", options[0], *resume, *stats).stderr
    assert "had other training rows, so there is nothing to resume" in command.error("train", more, *resume)
    assert "had train.seed = 0" in command.error("train", options[0], *resume, "--seed", 1)
    assert contents(folder) == finished
    for flags in (["--resume"], EVERY):
        assert "needs --out" in command.error("train", *options, *flags)


def test_a_checkpoint_that_outlives_its_finished_run_is_removed(
    command, options, unbroken, interrupted, tmp_path
):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    shutil.copytree(interrupted / "checkpoints", folder / "checkpoints")
    assert "nothing to do" in command.run("train", *options, "--out", folder, "--resume").stderr
    assert contents(folder) == contents(unbroken)


def test_two_runs_cannot_share_a_folder_and_what_appears_in_it_stays(command, options, model, tmp_path):
    with running(command, *options, "--out", tmp_path / "run") as first:
        assert any("held back" in line for line in first.stderr)
        first.send_signal(signal.SIGSTOP)
        assert "another run is training" in command.error("train", *options, "--out", tmp_path / "run")
        with pytest.raises(ValueError, match="another run is training"):
            holdall.load(model).save(tmp_path / "run")
        (tmp_path / "run/notes.txt").write_text("mine")
        (tmp_path / "run").chmod(0o700)
        first.send_signal(signal.SIGCONT)
        assert first.wait(60) == 0
    assert ((tmp_path / "run/notes.txt").read_text(), (tmp_path / "run").stat().st_mode & 0o777) == (
        "mine",
        0o700,
    )


def write_pinned_rows(path):
    lines = [f"{int((n * 7 % 5 < 2) ^ (n % 11 == 0))},u{n % 5},{n % 13 / 13:.2f}" for n in range(400)]
    path.write_text("\n".join(["click,user,price", *lines]))
    return path


PINNED = {"model": "fm", "epochs": 8, "resume": True, "config": {"model.dim": 2, "train.batch_size": 50}}


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_of_each_version_resumes_and_can_be_stopped_again(tmp_path, version):
    """They hold the start of this run. Never rewrite one."""
    shutil.copytree(jobs.HERE.parent / f"cli/saved/run-{version}", tmp_path / "run/checkpoints")
    rows = write_pinned_rows(tmp_path / "rows.csv")
    with pytest.raises(ZeroDivisionError):
        holdall.train(rows, out=tmp_path / "run", on_epoch=lambda epoch: 1 / 0, **PINNED)
    epochs = []
    model = holdall.train(rows, out=tmp_path / "run", on_epoch=epochs.append, **PINNED)
    assert epochs[0]["epoch"] == 3
    # That release ended this run there. Its first epoch is kept, and the next goes on from its weights.
    assert model.report["valid"]["logloss"] < 0.3807940
    history = model.report["history"]
    assert history[0]["valid"]["logloss"] > history[1]["valid"]["logloss"]
    saved = next((jobs.HERE.parent / f"cli/saved/run-{version}").glob("step-*/metrics.json"))
    assert history[0] == json.loads(saved.read_text())["history"][0]
    assert not (tmp_path / "run/checkpoints").exists()


def test_a_finished_run_of_version_5_knows_its_rows_and_those_it_held_back(tmp_path):
    """Never rewrite it."""
    folder = shutil.copytree(jobs.HERE.parent / "cli/saved/version-5-run", tmp_path / "run")
    rows = write_pinned_rows(tmp_path / "rows.csv")
    as_then = PINNED | {"config": PINNED["config"] | {"train.patience": 3}}
    assert holdall.train(rows, out=folder, **as_then).report["train"]["repeat"]
    row = {"click": [1], "user": ["u1"], "price": [0.5]}
    start = holdall.train(row, init_from=folder).report["start"]
    loss = (39 * 0.3807940 + holdall.load(folder).evaluate(row)["logloss"]) / 40
    assert (start["rows"], start["logloss"]) == (40, pytest.approx(loss, abs=1e-5))


def test_a_new_day_sets_a_checkpoint_of_version_1_aside(tmp_path):
    folder = tmp_path / "run"
    saved = contents(shutil.copytree(jobs.HERE.parent / "cli/saved/run-1", folder / "checkpoints"))
    rows = write_pinned_rows(tmp_path / "rows.csv")
    rows.write_text(rows.read_text().replace("u4", "u5") + "\n1,u1,0")
    assert holdall.train(rows, init_from=folder, out=folder, **PINNED).report["train"]["rows"] > 350
    saved["set-aside-1.json"] = saved.pop("run.json")
    assert contents(folder / "checkpoints") == saved
