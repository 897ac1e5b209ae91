"""A model's folder is an ordinary one: it may hold anyone's files, and be or hold a mount point."""

import json
import shutil
import signal
import threading

import jobs
import numpy as np
import pytest
from runs import contents, mounted, running

import holdall

MODEL_FILES = ["model.json", "config.toml", "metrics.json", "weights.safetensors", "vocabularies.safetensors"]


@pytest.fixture(scope="module")
def quick(ratings):
    return [ratings, "--label", "rating>=4", "--model", "fm", "--epochs", 3]


@pytest.fixture(scope="module")
def other(command, quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("other") / "run"
    command.run("train", *quick, "--out", folder)
    return folder


def fill(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"my own {name}")
    return contents(folder)


@pytest.mark.parametrize("in_the_way", ["checkpoints", "checkpoints/run.json"])
def test_a_users_files_stay_whatever_they_are_called(command, quick, ratings, other, tmp_path, in_the_way):
    names = [*MODEL_FILES, "report.html", "weights-1.safetensors", "logs/old.txt", in_the_way]
    mine = fill(tmp_path, names)
    for flags in (["--seed", 1, "--init-from", ".", "--resume"], ["--set", "train.checkpoint_every=20"]):
        log = command.run("train", *quick, "--out", ".", *flags, cwd=tmp_path).stderr
        assert all(f"{name} is not as Holdall wrote it" in log for name in MODEL_FILES)
        assert mine.items() <= contents(tmp_path).items()
    assert command.predict(tmp_path, ratings) == command.predict(other, ratings)
    assert not [name for name in contents(tmp_path).keys() - mine.keys() if "/" in name or name[0] == "."]

    for name in MODEL_FILES:
        (tmp_path / name).unlink()
    holdall.load(other).save(tmp_path)
    assert not list(tmp_path.glob("*.holdall.*"))
    assert command.predict(tmp_path, ratings) == command.predict(other, ratings)


def test_a_file_that_was_edited_or_comes_during_the_run_stays(command, quick, other, tmp_path):
    folder = shutil.copytree(other, tmp_path / "run")
    with (folder / "config.toml").open("a") as file:
        file.write("# my note\n")
    with running(
        command, *quick, "--set", "train.patience=0", "--set", "train.batch_size=4", "--out", folder
    ) as run:
        assert any("held back" in line for line in run.stderr)
        run.send_signal(signal.SIGSTOP)
        (folder / "metrics.json").write_text("{}")
        run.send_signal(signal.SIGCONT)
        assert run.wait(60) == 0
    assert (folder / "config.toml").read_text().endswith("# my note\n")
    assert (folder / "metrics.json").read_text() == "{}"
    assert holdall.load(folder).settings["train.batch_size"] == 4


def test_both_names_taken_is_refused_before_the_work(command, quick, tmp_path):
    mine = fill(tmp_path, ["config.toml", "config.holdall.toml"])
    message = command.error("train", *quick, "--out", tmp_path)
    assert "config.holdall.toml" in message
    assert "epoch" not in message
    assert contents(tmp_path) == mine


def test_a_folder_of_data_cannot_take_the_model(command, quick, tmp_path):
    shutil.copy(quick[0], tmp_path)
    assert "are read as data" in command.error("train", tmp_path, *quick[1:], "--out", tmp_path)


def test_a_commit_that_stops_after_any_file_leaves_the_new_model(command, model, other, ratings, tmp_path):
    expected = command.predict(other, ratings)
    names = sorted((path.name for path in other.iterdir()), key=lambda name: name == "model.json")
    for moved in range(len(names) + 1):
        folder = shutil.copytree(model, tmp_path / str(moved))
        incoming = shutil.copytree(other, folder / ".holdall-incoming")
        for name in names[:moved]:
            (incoming / name).rename(folder / name)
        assert command.predict(folder, ratings) == expected
        holdall.load(other).save(folder)
        assert contents(folder).keys() == contents(other).keys()


def test_a_commit_that_stops_before_its_manifest_leaves_the_old_model(
    command, model, other, ratings, tmp_path
):
    folder = shutil.copytree(other, tmp_path / "run")
    shutil.copytree(model, folder / ".holdall-incoming", ignore=shutil.ignore_patterns("model.json"))
    assert command.predict(folder, ratings) == command.predict(other, ratings)
    holdall.load(other).save(folder)
    assert contents(folder).keys() == contents(other).keys()


def test_a_reader_gets_one_model_or_the_other_while_they_are_saved(model, other, ratings, tmp_path):
    models = [holdall.load(folder) for folder in (model, other)]
    expected = [its.predict(ratings) for its in models]
    models[0].save(tmp_path)
    writers = [
        threading.Thread(target=lambda its=its: [its.save(tmp_path) for _ in range(25)]) for its in models
    ]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        predictions = holdall.load(tmp_path).predict(ratings)
        assert any(np.array_equal(predictions, its) for its in expected)


def test_the_folder_may_hold_a_mount_point(command, quick, tmp_path):
    mine = fill(tmp_path / "volume", ["last-week.txt"])
    (tmp_path / "run/logs").mkdir(parents=True)
    start = mounted("--bind", tmp_path / "volume", tmp_path / "run/logs")
    stats = f"monitor.stats.jsonl={tmp_path}/run/logs/today.jsonl"
    assert (
        jobs.run(
            [*start, command.program, "train", *quick, "--out", tmp_path / "run", "--set", stats]
        ).returncode
        == 0
    )
    assert contents(tmp_path / "volume").keys() == {*mine, "today.jsonl"}


def test_the_folder_may_lie_in_an_overlays_lower_layer(command, quick, model, other, ratings, tmp_path):
    image = contents(shutil.copytree(model, tmp_path / "lower/run"))
    for name in ("upper", "work", "merged"):
        (tmp_path / name).mkdir()
    layers = ",".join(f"{name}dir={tmp_path / name}" for name in ("lower", "upper", "work"))
    start = [*mounted("-t", "overlay", "overlay", "-o", layers, tmp_path / "merged"), command.program]
    result = jobs.run(
        [*start, "train", *quick, "--out", tmp_path / "merged/run", "--set", "train.checkpoint_every=20"]
    )
    assert result.returncode == 0, result.stderr
    assert (
        jobs.run([*start, "predict", tmp_path / "merged/run", ratings]).stdout
        == command.run("predict", other, ratings).stdout
    )
    assert contents(tmp_path / "lower/run") == image


def test_a_small_disk_is_found_before_the_first_epoch(command, quick, tmp_path):
    wide = ["train", *quick, "--set", "model.dim=1024"]
    command.run(*wide, "--out", tmp_path)
    model_bytes = sum(map(len, contents(tmp_path).values()))

    def train(models, *flags):
        start = mounted("-t", "tmpfs", "-o", f"size={int(models * model_bytes)}", "none", tmp_path)
        return jobs.run([*start, command.program, *wide, *flags])

    for size, flags, cause in [
        (0.9, ["--out", tmp_path], "the model takes"),
        (1.3, ["--out", tmp_path, "--set", "train.checkpoint_every=9"], "train.checkpoint_every needs"),
        (0.9, ["--set", f"data.temp_dir={tmp_path}"], "cannot keep the best epoch"),
    ]:
        refused = train(size, *flags)
        assert (refused.returncode, cause in refused.stderr, "epoch  1" in refused.stderr) == (1, True, False)
    tight = train(1.3, "--out", tmp_path)
    assert (tight.returncode, "regular checkpoints need" in tight.stderr) == (0, True)


def test_a_save_that_fails_prints_the_scores_and_keeps_the_checkpoint(command, quick, tmp_path):
    settings = ["train.checkpoint_every=3000", "train.batch_size=8", "train.patience=0"]
    arguments = [
        *quick[:-1],
        12,
        *(f"--set={its}" for its in settings),
        "--out",
        tmp_path,
        "--resume",
        "--json",
    ]
    with running(command, *arguments) as run:
        assert any("epoch  1" in line for line in run.stderr)
        (tmp_path / ".holdall-incoming/model.json").mkdir(parents=True)
        printed = json.loads(run.stdout.read())
        assert run.wait(60) != 0
    shutil.rmtree(tmp_path / ".holdall-incoming")
    resumed = command.run("train", *arguments)
    assert "resuming after step 3000" in resumed.stderr
    assert json.loads(resumed.stdout)["valid"] == printed["valid"]
