"""The trainer's open vocabularies from day to day, against plain maps."""

import collections
import random

import jobs
import numpy as np
import pytest
import stored

import holdall

CAPACITY = 40


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    """Each day's file and users. The files are long enough for ranks to share."""
    folder, rng, users = tmp_path_factory.mktemp("days"), random.Random(0), []
    for day in range(3):
        users.append([f"u{25 * day + row // 300 + int(rng.expovariate(0.08))}" for row in range(4000)])
        lines = [f"{int(user[-1]) % 2},{user},{'x' * 700}" for user in users[-1]]
        (folder / f"{day}.csv").write_text("\n".join(["label,user,note", *lines]))
    return [(folder / f"{day}.csv", its) for day, its in enumerate(users)]


def settings(eviction):
    values = {"data.eviction": eviction, "data.max_vocabulary": CAPACITY, "data.min_count": 3}
    return values | {"data.holdout": 0, "data.ignore": ["note"], "model.kind": "fm", "train.epochs": 1}


@pytest.mark.parametrize("eviction", ["age", "frequency"])
def test_the_values_are_those_of_a_plain_map(days, tmp_path, eviction):
    counts, last_uses, admitted, start = collections.Counter(), {}, set(), None
    for path, users in days:
        for user in users:
            counts[user] += 1
            last_uses[user] = counts.total()
            if user in admitted or counts[user] < 3:
                continue
            if len(admitted) == CAPACITY:
                by_age = eviction == "age"
                victim = min(admitted, key=lambda its: (0 if by_age else counts[its], last_uses[its]))
                if not by_age and counts[victim] > counts[user]:
                    continue
                admitted.remove(victim)
            admitted.add(user)
        model = holdall.train(path, config=None if start else settings(eviction), init_from=start)
        model.save(start := tmp_path / "run")
        assert sorted(model.vectors("user").ids) == sorted(admitted)
    assert len(admitted) == CAPACITY


def test_a_reused_row_starts_afresh_and_the_others_stay(days, tmp_path):
    first = holdall.train(
        days[0][0], config=settings("frequency") | {"data.eviction": None}, out=tmp_path / "a"
    )
    frozen = {"sparse.learning_rate": 0, "data.eviction": "age"}
    second = holdall.train(days[1][0], init_from=tmp_path / "a", config=frozen, out=tmp_path / "b")
    before, after = first.vectors("user"), second.vectors("user")
    stays = np.array(before.ids) == np.array(after.ids)
    assert 0 < stays.sum() == len(set(before.ids) & set(after.ids)) < CAPACITY
    np.testing.assert_array_equal(after.linear_weights[stays], before.linear_weights[stays])
    assert abs(after.linear_weights[~stays]).max() < 0.01 < abs(before.linear_weights[~stays]).min()

    # The same day with the earlier model's state wiped tells what the day itself adds.
    holdall.load(tmp_path / "a", optimizer_state=False).save(tmp_path / "bare")
    holdall.train(days[1][0], init_from=tmp_path / "bare", config=frozen, out=tmp_path / "c")
    kept, wiped = (
        stored.whole_tensors(tmp_path / name, "optimizer")["table.user.momentum1"] for name in "bc"
    )
    assert (kept[1:, -1] > 1.01 * wiped[1:, -1]).tolist() == stays.tolist()
    with pytest.raises(ValueError, match="cannot shrink"):
        holdall.train(days[2][0], init_from=tmp_path / "b", config={"data.max_vocabulary": 5})


def test_ranks_evict_as_one_process_does(command, days, tmp_path):
    flags = [word for key, value in settings("age").items() for word in ("--set", f"{key}={value}")]
    for name, counts in [("alone", (1, 1)), ("spread", (2, 3))]:
        for day, ranks in enumerate(counts):
            start = ["--init-from", tmp_path / name] if day else flags
            sharding = ["--set", "sharding.kind=row"] if ranks > 1 else []
            jobs.train(command.program, ranks, days[day][0], *start, *sharding, "--out", tmp_path / name)
    alone, spread = (command.json("vectors", tmp_path / name, "user") for name in ("alone", "spread"))
    assert alone["ids"] == spread["ids"]
    np.testing.assert_allclose(spread["vectors"], alone["vectors"], atol=1e-4)
