"""Training a model further on the next day's file."""

import json
import random

import jobs
import numpy as np
import pytest
import stored
from safetensors.numpy import load_file

import holdall


@pytest.fixture(scope="module")
def days(command, tmp_path_factory):
    """Users 0 to 39 come on the first day, and 20 to 59 on the second, when prices have doubled."""
    folder, rng = tmp_path_factory.mktemp("days"), random.Random(0)
    for day in (0, 1):
        users = [20 * day + rng.randrange(40) for _ in range(3000)]
        lines = [
            f"{int(rng.random() < 0.1 + 0.8 * (user % 2))},u{user},{(1 + day) * rng.random():.3f},x"
            for user in users
        ]
        (folder / f"{day}.csv").write_text("\n".join(["bought,user,price,note", *lines, f"0,once{day},1,x"]))
    settings = [
        "--label",
        "bought",
        "--ignore",
        "note",
        "--model",
        "fm",
        "--set",
        "model.dim=4",
        "--epochs",
        3,
    ]
    command.run("train", folder / "0.csv", *settings, "--set", "data.holdout=0", "--out", folder / "first")
    return folder


def test_known_rows_and_state_stay_and_new_ids_are_learnt(command, days, tmp_path):
    result = command.run("train", days / "1.csv", "--init-from", days / "first", "--out", tmp_path / "next")
    assert "with 20 new values" in result.stderr
    folders = days / "first", tmp_path / "next"
    before, after = (load_file(folder / "vocabularies.safetensors") for folder in folders)
    np.testing.assert_array_equal(after["table.price.edges"], before["table.price.edges"])
    np.testing.assert_array_equal(after["table.user.keys"][:40], before["table.user.keys"])
    counts = after["table.user.counts"]
    assert (len(counts), counts[0], counts.sum(), after["table.price.counts"].sum()) == (61, 2, 6002, 6002)
    is_absent = counts[:41] == before["table.user.counts"]
    assert is_absent.sum() == 20
    for stem, name in [("weights", "table.user.weight"), ("optimizer", "table.user.momentum1")]:
        old, new = (stored.whole_tensors(folder, stem)[name] for folder in folders)
        assert (old == new[:41]).all(axis=1).tolist() == is_absent.tolist()
        assert stem == "weights" or (new[:41] >= old).all()
    steps = [json.loads((folder / "model.json").read_text())["optimizer"]["step"] for folder in folders]
    assert steps[1] == 2 * steps[0]
    assert min(command.json("eval", tmp_path / "next", days / f"{day}.csv")["auc"] for day in (0, 1)) > 0.87

    model = holdall.train(days / "1.csv", init_from=days / "first")
    np.testing.assert_array_equal(
        model.predict(days / "0.csv"), np.float32(command.predict(folders[1], days / "0.csv"))
    )


@pytest.mark.parametrize("kind", ["row", "column"])
def test_ranks_grow_a_model_as_one_process_does(command, days, tmp_path, kind):
    for name, counts in [("alone", (1, 1)), ("spread", (2, 3))]:
        start = days / "first"
        for ranks, day in zip(counts, ("0.csv", "1.csv"), strict=True):
            sharding = ["--set", f"sharding.kind={kind}"] if ranks > 1 else []
            jobs.train(
                command.program, ranks, days / day, "--init-from", start, "--out", tmp_path / name, *sharding
            )
            start = tmp_path / name
    stored.assert_same_tensors(tmp_path / "spread", tmp_path / "alone", "weights", 1e-3)


def test_what_would_need_another_model_is_refused(command, days, tmp_path):
    start = [days / "1.csv", "--init-from", days / "first"]
    for flags in (
        ["--model", "deepfm"],
        ["--set", "model.dim=16"],
        ["--ignore", "price"],
        ["--label", "price"],
    ):
        assert "so a run that starts from it cannot have" in command.error("train", *start, *flags)
    with pytest.raises(ValueError, match=r"model\.dim = 4"):
        holdall.train(start[0], init_from=start[2], config={"model.dim": 16})
    assert "with 5 new values" in command.run("train", *start, "--set", "data.max_vocabulary=45").stderr
    holdall.load(days / "first", optimizer_state=False).save(tmp_path / "bare")
    bare = command.run("train", start[0], "--init-from", tmp_path / "bare", "--set", "sparse.optimizer=adam")
    assert "no optimizer state" in bare.stderr


def test_a_libfm_model_keeps_its_scales(command, tmp_path):
    for day, lines in enumerate(["1 1:10\n0 2:1\n", "1 1:50\n0 3:4\n"]):
        start = ["--init-from", tmp_path / "run"] if day else []
        command.run("train", "-", *start, "--epochs", 1, "--out", tmp_path / "run", input=lines * 50)
    divisors = load_file(tmp_path / "run/vocabularies.safetensors")["table.features.divisors"]
    assert sorted(divisors) == pytest.approx([1, 1, 4, 10])
