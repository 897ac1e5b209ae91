"""Side files give the model of a file that pandas has joined beforehand."""

import gzip

import pandas as pd
import pytest
from servers import serving

OPTIONS = [
    "--label",
    "liked",
    "--ignore",
    "day",
    "--kind",
    "user=category",
    "--epochs",
    2,
    "--set",
    "data.holdout=0",
]


@pytest.fixture(scope="module")
def joined(holdall, plays, tmp_path_factory):
    folder = tmp_path_factory.mktemp("joined")
    sides = ["--join", plays / "items.csv", "--join", f"{plays}/users.csv=user"]
    holdall.run("train", plays / "plays.csv", *OPTIONS, *sides, "--out", folder)
    return folder


def merged(log, *sides):
    frame = pd.read_csv(log)
    for side in sides:
        frame = frame.merge(pd.read_csv(side), "left")
    return frame


def test_the_model_is_that_of_the_joined_file(holdall, plays, joined, tmp_path):
    for name in ("plays", "later"):
        merged(plays / f"{name}.csv", plays / "items.csv", plays / "users.csv").to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    holdall.run("train", tmp_path / "plays.csv", *OPTIONS, "--out", tmp_path / "run")
    expected = holdall.predict(tmp_path / "run", tmp_path / "later.csv")
    assert holdall.predict(joined, plays / "later.csv") == expected
    with serving(holdall, joined) as server:
        assert (
            server.predict(pd.read_csv(plays / "later.csv")[["user", "item"]].to_dict("records")) == expected
        )

    other = pd.read_csv(plays / "items.csv").assign(genre="g1").iloc[:9:-1, ::-1]
    other.to_csv(tmp_path / "day=2.csv", index=False, sep=";")
    other.to_csv(tmp_path / "other.csv", index=False)
    merged(plays / "later.csv", tmp_path / "other.csv", plays / "users.csv").to_csv(
        tmp_path / "later.csv", index=False
    )
    result = holdall.run("predict", joined, plays / "later.csv", "--join", tmp_path / "day=2.csv")
    assert (
        list(map(float, result.stdout.split()))
        == holdall.predict(tmp_path / "run", tmp_path / "later.csv")
        != expected
    )
    unmatched = (~pd.read_csv(plays / "later.csv")["item"].isin(other["item"])).sum()
    assert f"{unmatched} of 600" in result.stderr


def test_a_key_matches_however_it_is_written(holdall, plays, joined, tmp_path):
    text = pd.read_csv(plays / "users.csv").astype({"user": float}).to_csv(index=False, lineterminator="\r\n")
    (tmp_path / "users.csv.gz").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    later = plays / "later.csv"
    assert holdall.predict(joined, later, "--join", tmp_path / "users.csv.gz") == holdall.predict(
        joined, later
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,town\n1,a\n2,b\n1.0,c\n", 'repeats the key "1"'),
        ("user,town\n1,a\n,b\n", "needs a key"),
        ("person,town\n1,a\n", "side.csv"),
        ("user,item,town\n1,i1,a\n", "side.csv"),
    ],
)
def test_a_bad_side_file_is_refused(holdall, plays, tmp_path, text, message):
    (tmp_path / "side.csv").write_text(text)
    assert message in holdall.error("train", plays / "plays.csv", *OPTIONS, "--join", tmp_path / "side.csv")


def test_a_replacement_must_fit(holdall, plays, joined, model, ratings, tmp_path):
    (tmp_path / "items.csv").write_text("item,genre\ni1,g1\n")
    assert '"price"' in holdall.error("eval", joined, plays / "later.csv", "--join", tmp_path / "items.csv")
    assert "as it has none" in holdall.error("predict", model, ratings, "--join", tmp_path / "items.csv")


def test_the_next_run_keeps_the_side_files(holdall, plays, joined, tmp_path):
    holdall.run("train", plays / "later.csv", "--init-from", joined, "--out", tmp_path)
    assert (tmp_path / "joined.safetensors").read_bytes() == (joined / "joined.safetensors").read_bytes()
    assert holdall.predict(tmp_path, plays / "later.csv") != holdall.predict(joined, plays / "later.csv")
