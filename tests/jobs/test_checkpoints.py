"""Interrupting `holdall train`, and going on."""

import contextlib
import json
import random
import resource
import shutil
import signal
import subprocess
import time

import jobs
import pytest
import stored

import holdall

EVERY = ["--set", "train.checkpoint_every=7"]


@pytest.fixture(scope="module")
def options(ratings):
    """It overfits, so the run returns to its best epoch and raises the prior."""
    settings = [
        "model.precision=fp16",
        "train.batch_size=64",
        "data.shuffle_rows=1000",
        "dense.learning_rate=0.02",
    ]
    flags = [word for setting in settings for word in ("--set", setting)]
    return [ratings, "--label", "rating>=4", "--epochs", 12, *flags]


@pytest.fixture(scope="module")
def unbroken(command, options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken") / "run"
    train = command.json("train", *options, "--out", folder)["train"]
    assert 1 < train["best_epoch"] < train["epochs"]
    return folder


def assert_same_run(folder, expected):
    for stem in ("weights", "optimizer"):
        stored.assert_same_tensors(folder, expected, stem)
    histories = [json.loads((its / "metrics.json").read_text())["history"] for its in (folder, expected)]
    assert [[epoch | {"seconds": 0} for epoch in history] for history in histories] == [
        [epoch | {"seconds": 0} for epoch in histories[1]]
    ] * 2
    assert not (folder / "checkpoints").exists()


@contextlib.contextmanager
def running(command, *arguments, ranks=1):
    start = jobs.launcher(command.program, "gloo", ranks) if ranks > 1 else []
    words = map(str, [*start, command.program, "train", *arguments])
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, env=jobs.environment(), **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def stop_after_epoch(process, epoch, number=signal.SIGINT):
    assert any(f"epoch {epoch:>2}" in line for line in process.stderr)
    process.send_signal(number)
    return process.stderr.read(), process.wait(60)


@pytest.fixture(scope="module")
def interrupted(command, options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("interrupted") / "run"
    with running(command, *options, *EVERY, "--out", folder) as process:
        stop_after_epoch(process, 2, signal.SIGTERM)
    return folder


def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(command, options, unbroken, tmp_path):
    rng, folder, kills = random.Random(0), tmp_path / "run", 0
    while not (folder / "model.json").exists():
        with running(command, *options, *EVERY, "--out", folder, "--resume") as process:
            assert any("held back" in line for line in process.stderr)
            time.sleep(rng.random() * 0.01 * (5 + kills))
        assert process.returncode in (0, -signal.SIGKILL)
        assert len(list(tmp_path.glob("run/checkpoints/.holdall-partial-*"))) <= 1
        kills += 1
    assert kills > 1
    assert_same_run(folder, unbroken)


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
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != "lock"]
    assert len(files) == 15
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
    assert "had train.seed = 0" in command.error("train", options[0], *resume, "--seed", 1)
    more = shutil.copy(options[0], tmp_path / "more.csv")
    assert "other training rows" in command.error("train", options[0], more, *resume)
    with pytest.raises(ValueError, match="holds an interrupted run"):
        holdall.load(model).save(folder)
    assert "starts anew" in command.error("train", tmp_path / "missing.csv", "--out", folder)
    (folder / "checkpoints/notes.txt").write_text("mine")
    assert "would be lost" in command.error("train", options[0], *resume)
    (folder / "checkpoints/notes.txt").unlink()
    (folder / "checkpoints/lock").unlink()
    assert "needs --resume" in command.error("predict", folder, options[0])
    assert "resuming after step" in command.run("train", options[0], *resume).stderr
    assert "will replace that model" in command.run("train", options[0], *resume).stderr
    for flags in (["--resume"], EVERY):
        assert "needs --out" in command.error("train", *options, *flags)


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


def test_a_checkpoint_of_version_1_resumes(command, tmp_path):
    """It holds part of the second epoch of this run. Never rewrite it."""
    shutil.copytree(jobs.HERE.parent / "cli/saved/run-1", tmp_path / "run/checkpoints")
    lines = [f"{int((n * 7 % 5 < 2) ^ (n % 11 == 0))},u{n % 5},{n % 13 / 13:.2f}" for n in range(400)]
    (tmp_path / "rows.csv").write_text("\n".join(["click,user,price", *lines]))
    settings = ["--model", "fm", "--set", "model.dim=2", "--set", "train.batch_size=50", "--epochs", 8]
    result = command.run(
        "train", tmp_path / "rows.csv", *settings, "--out", tmp_path / "run", "--resume", "--json"
    )
    assert "resuming after step 11" in result.stderr
    assert json.loads(result.stdout)["valid"]["logloss"] == pytest.approx(0.3807940, abs=1e-5)
