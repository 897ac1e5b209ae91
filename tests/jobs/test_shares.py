"""Ranks that split the files and the vocabularies get what one process does."""

import csv
import gzip
import io
import json
import sys
from pathlib import Path

import jobs
import numpy as np
import pandas as pd
import pytest

ROWS = 60_000
RANKS = 3
TRAINING = ["--label", "label", "--model", "fm", "--epochs", 1, "--kind", "zip=category", "--ignore", "note"]
DATA_FILES = ["vocabularies.safetensors", "ids.safetensors", "waiting.safetensors"]


@pytest.fixture(scope="module")
def frame():
    """Some of its notes look like many rows, so that a range of bytes may well start inside one."""
    random = np.random.default_rng(0)
    users, codes = random.zipf(1.1, ROWS) % 20_000, random.integers(0, 3000, ROWS)
    notes = np.where(random.random(ROWS) < 0.01, '1,u1,00001,a|b,2.5,""x""\n' * 300, "plain")
    return pd.DataFrame(
        {
            "label": (random.random(ROWS) < 0.2 + 0.5 * (users % 2)).astype(int),
            "user": [f"u{user}" for user in users],
            "zip": [f"{code:05}" for code in codes],
            "tags": [f"t{a}|t{b}" for a, b in random.integers(0, 4000, (ROWS, 2))],
            "price": random.integers(1, 900, ROWS) + 0.25,
            "note": notes,
        }
    )


@pytest.fixture(autouse=True)
def python_for_parquet(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")


def write(frame, kind, folder):
    path = folder / {"parquet": "rows.parquet", "gzip": "rows.csv.gz", "folder": "rows"}.get(kind, "rows.csv")
    if kind == "parquet":
        frame.to_parquet(path, row_group_size=7000)
    elif kind == "folder":
        path.mkdir()
        for number, (start, end) in enumerate([(0, 10), (10, 40_000), (40_000, 40_000), (40_000, ROWS)]):
            frame[start:end].to_csv(path / f"{number}.csv", index=False)
    elif kind == "gzip":
        path.write_bytes(gzip.compress(frame.to_csv(index=False).encode(), 1))
    else:
        path.write_bytes(
            frame.to_csv(index=False).replace("\n", {"cr": "\r", "crlf": "\r\n"}.get(kind, "\n")).encode()
        )
    return path


def on_ranks(command, *arguments):
    return jobs.run([*jobs.launcher(command.program, "gloo", RANKS), command.program, *arguments])


def outputs(command, *arguments):
    """Of one process, and of the ranks."""
    results = jobs.run([command.program, *arguments]), on_ranks(command, *arguments)
    assert [result.returncode for result in results] == [0, 0], results[0].stderr + results[1].stderr
    return results


def assert_same_predictions(first, *others):
    """Ranks add up a list's rows in another order."""
    for other in others:
        expected, actual = (pd.read_csv(io.StringIO(its.stdout), header=None) for its in (first, other))
        pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=1e-6)


def assert_same_training(command, folder, *arguments):
    alone, spread = (
        jobs.train(command.program, ranks, *arguments, *TRAINING, "--out", folder / str(ranks))
        for ranks in (1, RANKS)
    )
    assert spread["train"]["rows"] == alone["train"]["rows"]
    assert spread["valid"] == pytest.approx(alone["valid"], abs=1e-4)
    for name in DATA_FILES:
        assert (folder / str(RANKS) / name).read_bytes() == (folder / "1" / name).read_bytes(), name


@pytest.fixture(scope="module")
def model(command, frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shares")
    jobs.train(command.program, 1, write(frame, "plain", folder), *TRAINING, "--out", folder / "model")
    return folder / "model"


@pytest.mark.parametrize("kind", ["plain", "crlf", "cr", "gzip", "parquet", "folder"])
def test_training_and_predicting_match_one_process(command, frame, model, tmp_path, kind):
    path = write(frame, kind, tmp_path)
    assert_same_training(command, tmp_path, path)
    alone, spread = outputs(command, "predict", model, path, "--keep", "user")
    assert_same_predictions(alone, spread)
    assert [row[0] for row in csv.reader(spread.stdout.splitlines())][-ROWS:] == list(frame["user"])


def test_full_vocabularies_and_waiting_lists_keep_the_same_ids(command, frame, tmp_path):
    limits = ["--set", "data.max_vocabulary=1500", "--set", "data.counting_bytes=65536"]
    assert_same_training(command, tmp_path, write(frame, "plain", tmp_path), *limits)


def test_ids_that_lost_their_zeros_and_other_list_marks_are_found_on_other_ranks(
    command, frame, model, tmp_path
):
    clean = jobs.run([command.program, "predict", model, write(frame, "plain", tmp_path)])
    changed = frame.assign(zip=frame["zip"].astype(int), tags=frame["tags"].str.replace("|", ";"))
    alone, spread = outputs(command, "predict", model, write(changed, "plain", tmp_path))
    assert_same_predictions(clean, alone, spread)


def test_a_decimal_mark_that_only_the_last_row_settles_holds_for_all_ranks(command, frame, model, tmp_path):
    clean = jobs.run([command.program, "predict", model, write(frame, "plain", tmp_path)])
    prices = [f"{price:.3f}".replace(".", ",") for price in frame["price"]]
    prices[-1] = prices[-1].removesuffix("0")
    alone, spread = outputs(command, "predict", model, write(frame.assign(price=prices), "plain", tmp_path))
    assert_same_predictions(clean, alone, spread)


def test_a_bad_row_is_named_by_its_line_or_skipped_in_its_place(command, frame, model, tmp_path):
    faulty = frame.astype({"price": object})
    faulty.loc[50_000, "price"] = "cheap"
    path = write(faulty, "plain", tmp_path)
    line = path.read_text().partition("cheap")[0].count("\n") + 1
    refused = on_ranks(command, "predict", model, path)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert f"rows.csv:{line}:" in refused.stderr
    alone, spread = outputs(command, "predict", model, path, "--set", "read.skip_bad_lines=true")
    assert_same_predictions(alone, spread)
    assert spread.stdout.splitlines().index("nan") == 50_000
    assert spread.stderr.count(f"1 bad line(s) of 60,000; the first is {path}:{line}:") == 1


@pytest.mark.parametrize("cell", ['"\n" 0', '"a\nb" x'])
def test_stray_quotes_cost_no_good_row(command, frame, model, tmp_path, cell):
    notes = np.where(np.arange(ROWS) % 2125 == 2000, "STRAY", "plain")
    path = write(frame.assign(note=notes), "plain", tmp_path)
    path.write_text(path.read_text().replace("STRAY", cell))
    for result in outputs(
        command, "predict", model, path, "--keep", "user", "--set", "read.skip_bad_lines=true"
    ):
        users = [user for user, value in csv.reader(result.stdout.splitlines()) if value != "nan"]
        assert users == list(frame["user"][notes == "plain"])


def test_evaluating_with_groups_and_importance_matches_one_process(command, frame, model, tmp_path):
    arguments = ["eval", model, write(frame, "plain", tmp_path), "--group", "zip", "--importance", "--json"]
    arguments += ["--set", "distributed.timeout=60"]
    alone, spread = (
        pd.json_normalize(json.loads(result.stdout)).iloc[0] for result in outputs(command, *arguments)
    )
    assert "importance.user" in alone
    assert dict(spread) == pytest.approx(dict(alone), abs=1e-6)


def test_an_export_is_predicted_once(command, frame, model, tmp_path):
    assert jobs.run([command.program, "export", model, "--out", tmp_path / "export"]).returncode == 0
    alone, spread = outputs(command, "predict", tmp_path / "export", write(frame[:100], "plain", tmp_path))
    assert_same_predictions(alone, spread)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_trainers_of_parameter_servers_split_the_reading(command, frame, model, tmp_path, mode):
    servers = ["--set", "servers.count=1", "--set", f"servers.mode={mode}"]
    path = write(frame, "plain", tmp_path)
    result = jobs.train(command.program, 4, path, *TRAINING, *servers, "--out", tmp_path / "run")
    expected = json.loads((model / "metrics.json").read_text())["valid"]
    assert result["valid"] == pytest.approx(expected, abs=1e-4 if mode == "sync" else 0.1)
    for name in DATA_FILES:
        assert (tmp_path / "run" / name).read_bytes() == (model / name).read_bytes(), name
