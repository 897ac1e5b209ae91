import json

import pytest


@pytest.fixture(scope="module")
def terabytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("plans") / "workload.json"
    shapes = {
        "rows": [4 * 10**9 // n**2 for n in range(1, 201)],
        "dim": 128,
        "bag": [1 + n % 20 for n in range(200)],
    }
    path.write_text(json.dumps({"workloads": {"huge": shapes | {"batch": 65536, "zipf": 1.05}}}))
    return path


def test_terabytes_are_spread_over_512_ranks_within_the_limit(holdall, terabytes):
    plan = holdall.json("plan", terabytes, "--ranks", 512, "--memory-limit", "16GiB")
    # Adagrad keeps one float beside each weight.
    least = sum(table["rows"] * table["dim"] * 8 for table in plan["tables"])
    assert 6e12 < least <= plan["memory_bytes"] < 1.05 * least
    assert len(plan["per_rank"]) == 512
    assert max(rank["memory_bytes"] for rank in plan["per_rank"]) <= 16 << 30
    assert "predictions" in holdall.run("plan", terabytes, "--ranks", 512).stdout
    refusal = holdall.error("plan", terabytes, "--ranks", 64, "--memory-limit", "16GiB")
    assert f"at least {least // (16 << 30) + 1} ranks" in refusal


def test_the_plan_is_the_one_that_training_follows(holdall, ratings, tmp_path):
    options = ["--label", "rating>=4", "--set", 'sharding.tables=["user=row"]']
    holdall.run(
        "launch",
        "-n",
        3,
        "--",
        "holdall",
        "train",
        ratings,
        *options,
        "--epochs",
        1,
        "--out",
        tmp_path / "run",
    )
    placements = json.loads((tmp_path / "run/model.json").read_text())["placements"]
    for subject in ([ratings, *options], [tmp_path / "run", *options[2:]]):
        tables = holdall.json("plan", *subject, "--ranks", 3)["tables"]
        assert {
            table["name"]: {"kind": table["kind"], "ranks": table["ranks"]} for table in tables
        } == placements


def test_a_folder_of_data_is_planned_as_its_files(holdall, ratings):
    options = ["--label", "rating", "--ranks", 2]
    assert holdall.json("plan", ratings.parent, *options) == holdall.json("plan", ratings, *options)


def test_it_takes_measured_traffic(holdall, ratings, tmp_path):
    params = tmp_path / "params.json"
    holdall.run("train", ratings, "--epochs", 1, "--set", f"monitor.params.path={params}")
    plans = [
        holdall.json("plan", *subject, "--ranks", 2) for subject in ([params], [ratings, "--params", params])
    ]
    assert plans[0]["per_rank"] == plans[1]["per_rank"]
    assert "other tables" in holdall.error(
        "plan", ratings, "--ignore", "day", "--params", params, "--ranks", 2
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ranks", "0"], "--ranks"),
        (["--ranks", "2", "--memory-limit", "lots"], "a size such as"),
        (["--ranks", "2", "--label", "y"], "no effect"),
        (["--ranks", "2", "--set", 'sharding.tables=["x=row"]'], 'no table "x"'),
    ],
)
def test_bad_usage(holdall, terabytes, arguments, message):
    assert message in holdall.error("plan", terabytes, *arguments)
