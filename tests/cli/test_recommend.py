"""A recommender's lists and scores. NumPy and PyTorch work them out from the files, as the docs describe."""

import collections
import csv
import io
import math
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

LOG = ["--user", "user", "--item", "item", "--set", "model.dim=16"]


def rows_in(path):
    return list(csv.DictReader(io.StringIO(path.read_text())))


def items_by_user(*paths):
    items = collections.defaultdict(list)
    for row in (row for path in paths for row in rows_in(path)):
        items[row["user"]].append(row["item"])
    return items


def lists_of(holdall, *arguments):
    return {its["user"]: its for its in holdall.json("recommend", *arguments)["lists"]}


def unit(rows, length=1):
    return length * rows / (rows.square().sum(-1, keepdim=True) + 0.05**2).sqrt()


def attend(rows, weights, heads):
    def linear(name, x):
        return x @ weights[f"dense.block.0.{name}.weight"].double() + weights[f"dense.block.0.{name}.bias"]

    rows, places = unit(rows, 4), torch.arange(len(rows))
    distances = places[:, None] - places
    biases = (
        weights["dense.block.0.distance_biases"]
        .double()[:, distances.clamp(0)]
        .masked_fill(distances < 0, -math.inf)
    )
    parts = linear("projection", unit(rows, 4)).reshape(len(rows), 3, heads, -1).permute(1, 2, 0, 3)
    mixed = torch.nn.functional.scaled_dot_product_attention(*parts, attn_mask=biases)
    rows = rows + linear("mixing", mixed.transpose(0, 1).flatten(1))
    return (rows + linear("output", linear("hidden.0", unit(rows, 4)).relu()))[-1]


@pytest.mark.parametrize("kind", ["two_tower", "sasrec"])
def test_lists_follow_the_formula_and_leave_out_what_was_seen(holdall, plays, tmp_path, kind):
    options = (
        ["--time", "day", "--set", "model.heads=2", "--set", "model.max_history=6"]
        if kind == "sasrec"
        else []
    )
    holdall.run(
        "train",
        plays / "plays.csv",
        *LOG,
        *options,
        "--epochs",
        3,
        "--set",
        "model.popularity=0.05",
        "--out",
        tmp_path,
    )
    assert holdall.json("inspect", tmp_path)["model"] == kind
    table = holdall.json("vectors", tmp_path, "item")
    vectors, weights = torch.tensor(table["vectors"]).double(), load_file(tmp_path / "weights.safetensors")
    lists = lists_of(holdall, tmp_path, "--history", plays / "later.csv", "-k", 7)
    histories = items_by_user(plays / "plays.csv", plays / "later.csv")
    assert list(lists) == list(histories)
    counts = collections.Counter(row["item"] for row in rows_in(plays / "plays.csv"))
    popularity = torch.tensor([counts[item] for item in table["ids"]]).double()
    for user, items in histories.items():
        numbers = [table["ids"].index(item) for item in items]
        query = attend(vectors[numbers[-6:]], weights, 2) if kind == "sasrec" else vectors[numbers].sum(0)
        scores = unit(vectors) @ unit(query) + 0.05 * ((1 + popularity) / (1 + popularity.mean())).log()
        scores[numbers] = -2
        assert lists[user]["scores"] == pytest.approx(scores.topk(7).values.tolist(), abs=1e-5)
        own = scores[[table["ids"].index(item) for item in lists[user]["items"]]]
        assert lists[user]["scores"] == pytest.approx(own.tolist(), abs=1e-5)
    neighbours = list(
        csv.reader(io.StringIO(holdall.run("similar", tmp_path, "--item", "i7", "-k", 3).stdout))
    )
    nearest = (unit(vectors) @ unit(vectors)[table["ids"].index("i7")]).topk(4).indices[1:]
    assert [row[:3] for row in neighbours] == [
        ["item", "rank", "neighbour"],
        *(["i7", str(rank), table["ids"][item]] for rank, item in enumerate(nearest, 1)),
    ]


def test_eval_scores_the_lists_that_recommend_prints(holdall, plays, recommenders, tmp_path):
    later = tmp_path / "later.csv"
    later.write_text((plays / "later.csv").read_text() + "3,unknown,20,1\nnewcomer,i6,0,1\n")
    wanted = items_by_user(later)
    lists = lists_of(holdall, recommenders["two_tower"], "--users", later, "-k", 5)
    by_user = []
    for user, items in wanted.items():
        gains = [1 / math.log2(rank + 2) for rank, item in enumerate(lists[user]["items"]) if item in items]
        ideal = sum(1 / math.log2(rank + 2) for rank in range(len(items)))
        by_user.append([len(gains) / len(items), sum(gains) / ideal, bool(gains)])
    scores = holdall.json("eval", recommenders["two_tower"], later, "-k", 5)
    assert [scores[name] for name in ("recall", "ndcg", "hit_rate")] == pytest.approx(np.mean(by_user, 0))
    assert scores["coverage"] == len({item for its in lists.values() for item in its["items"]}) / 180
    assert (scores["users"], scores["k"]) == (301, 5)
    assert scores["ndcg"] > 5 * scores["popular"]["ndcg"]
    log = holdall.run("eval", recommenders["two_tower"], later).stderr
    assert "1 of 301 users have no history" in log
    assert "1 of 602 items to find are unknown" in log


def test_the_order_of_a_history_tells_what_comes_next(holdall, plays, tmp_path):
    options = [plays / "plays.csv", *LOG, "--time", "day", "--test", plays / "later.csv"]
    ordered, unordered = (
        holdall.json("train", *options, *more)["test"] for more in ([], ["--model", "two_tower"])
    )
    assert ordered["ndcg"] > unordered["ndcg"] + 0.05
    lines = (plays / "plays.csv").read_text().splitlines(keepends=True)
    (tmp_path / "reversed.csv").write_text("".join([lines[0], *lines[:0:-1]]))
    assert holdall.json("train", tmp_path / "reversed.csv", *options[1:])["test"] == ordered


def test_new_users_get_lists_from_a_history_or_the_popular_items(holdall, plays, recommenders, tmp_path):
    model = recommenders["two_tower"]
    own = items_by_user(plays / "plays.csv")["7"]
    (tmp_path / "new.csv").write_text(
        "item,user\n" + "".join(f"{item},=twin\n" for item in [*own, "unknown"])
    )
    result = holdall.run(
        "recommend",
        model,
        "--history",
        tmp_path / "new.csv",
        *(f"--user={user}" for user in ("7.0", "=twin", "nobody")),
    )
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert [row["user"] for row in rows[::10]] == ["7", "'=twin", "nobody"]
    assert [row | {"user": "7"} for row in rows[10:20]] == rows[:10]
    counts = collections.Counter(row["item"] for row in rows_in(plays / "plays.csv"))
    assert [counts[row["item"]] for row in rows[20:]] == [count for _, count in counts.most_common(10)]
    assert '1 of 3 users, such as "nobody", have no history' in result.stderr
    assert "1 item(s) of the history are not in the model's catalogue" in result.stderr


def test_candidates_and_seen_items(holdall, plays, recommenders, tmp_path):
    model, seen = recommenders["two_tower"], items_by_user(plays / "plays.csv")
    whole = lists_of(holdall, model, "-k", 10**6, "--keep-seen")
    assert {len(its["items"]) for its in whole.values()} == {180}
    (tmp_path / "stock.csv").write_text("item\n" + "".join(f"i{item}\n" for item in range(0, 180, 5)))
    for user, its in lists_of(holdall, model, "--candidates", tmp_path / "stock.csv").items():
        allowed = [item for item in whole[user]["items"] if int(item[1:]) % 5 == 0 and item not in seen[user]]
        assert its["items"] == allowed[:10]
    own = lists_of(holdall, model, "--candidates", plays / "later.csv")
    assert {user: set(its["items"]) for user, its in own.items()} == {
        user: set(items) for user, items in items_by_user(plays / "later.csv").items()
    }


def test_rows_that_fail_the_label_count_only_as_seen(holdall, plays, recommenders, tmp_path):
    model = recommenders["sasrec"]
    before = lists_of(holdall, model, "--user", 4)["4"]
    (tmp_path / "skip.csv").write_text(f"user,item,liked\n4,{before['items'][0]},0\n")
    after = lists_of(holdall, model, "--user", 4, "--history", tmp_path / "skip.csv", "-k", 9)["4"]
    assert (after["items"], after["scores"]) == (before["items"][1:], before["scores"][1:])
    assert holdall.json("eval", model, plays / "later.csv")["rows"] == sum(
        row["liked"] == "1" for row in rows_in(plays / "later.csv")
    )


def test_an_item_with_side_columns_alone_is_recommended_to_its_genre(holdall, plays, recommenders, tmp_path):
    (tmp_path / "items.csv").write_text((plays / "items.csv").read_text() + "fresh,g2,0.5\n")
    (tmp_path / "new.csv").write_text(
        "item\nfresh\n" + "".join(f"i{item}\n" for item in (180, 181, 183, 184, 185))
    )
    flags = ["--candidates", tmp_path / "new.csv", "-k", 1]
    lists = lists_of(holdall, recommenders["sasrec"], *flags, "--join", tmp_path / "items.csv")
    expected = ["i180", "i181", "fresh", "i183", "i184", "i185"]
    assert np.mean([its["items"] == [expected[int(user) % 6]] for user, its in lists.items()]) > 0.75
    holdall.run(
        "export", recommenders["sasrec"], "--join", tmp_path / "items.csv", "--out", tmp_path / "export"
    )
    assert lists_of(holdall, tmp_path / "export", *flags) == lists


@pytest.mark.parametrize(
    ("flag", "text", "message"),
    [
        ("--history", "user,item,day,stars\n4,i1,50,1\n", 'no column "liked", so all of its rows count'),
        (
            "--history",
            "user,item,ts,liked\n4,i1,50,1\n",
            'no column "day", so its rows are taken in their order',
        ),
        ("--history", "user,item,day,liked\n4,i1,-1,1\n", "1 row(s) of the history are older"),
        ("--candidates", "user_id,item\n4,i1\n", "candidates for every user"),
        ("--candidates", "user,item\n5,i1\n", "1 user(s) have no candidate"),
        ("--join", "item,genre,price\nx,g1,0.5\n", 'known value of "genre" for 0 of'),
        ("--join", "item,genre,price\n" + "".join(f"i{n},G1,0.5\n" for n in range(192)), '"genre" for 0 of'),
    ],
    ids=range(7),
)
def test_what_is_assumed_about_a_file_is_said(holdall, recommenders, tmp_path, flag, text, message):
    (tmp_path / "file.csv").write_text(text)
    log = holdall.run("recommend", recommenders["sasrec"], "--user", 4, flag, tmp_path / "file.csv").stderr
    assert message in log


def test_a_ranker_reorders_the_shortlist(holdall, recommenders, ranker, tmp_path):
    shortlists = lists_of(holdall, recommenders["two_tower"], "-k", 20)
    pairs = [(user, item) for user, its in shortlists.items() for item in its["items"]]
    (tmp_path / "pairs.csv").write_text("user,item\n" + "".join(f"{user},{item}\n" for user, item in pairs))
    predicted = dict(zip(pairs, holdall.predict(ranker, tmp_path / "pairs.csv"), strict=True))
    flags = ["--ranker", ranker, "-k", 4, "--set", "search.shortlist=20"]
    for user, its in lists_of(holdall, recommenders["two_tower"], *flags).items():
        best = sorted(shortlists[user]["items"], key=lambda item: -predicted[user, item])[:4]
        assert (its["items"], its["scores"]) == (best, [predicted[user, item] for item in best])


@pytest.mark.parametrize("kind", ["two_tower", "sasrec"])
def test_exports_approximate_search_and_the_report(holdall, plays, recommenders, tmp_path, kind):
    exact = lists_of(holdall, recommenders[kind])
    holdall.run("export", recommenders[kind], "--out", tmp_path, "--precision", "int8")
    for lists in (
        lists_of(holdall, tmp_path),
        lists_of(holdall, recommenders[kind], "--set", "search.method=approximate"),
    ):
        assert (
            np.mean([len(set(its["items"]) & set(exact[user]["items"])) for user, its in lists.items()]) > 9.4
        )
    holdall.run("report", tmp_path)
    valid, page = holdall.json("inspect", tmp_path)["run"]["valid"], (tmp_path / "report.html").read_text()
    assert all(
        text in page for text in ("Coverage", f"{valid['ndcg']:.4f}", f"{valid['popular']['ndcg']:.4f}")
    )
    assert holdall.json("plan", tmp_path, "--ranks", 2)["tables"]
    assert holdall.json("plan", plays / "plays.csv", *LOG, "--ranks", 2)["optimizer"] == "rowwise_adagrad"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--user user", "needs both --user and --item"),
        ("--user user --item itme", '"itme"'),
        ("--user user --item user", '"user"'),
        ("--user user --item item --model fm", "fm predicts a label"),
        ("--user user --item item --model sasrec", "needs --time"),
        ("--user user --item item --weight day", "--weight does not apply"),
        ("--user user --item item --time day --set model.heads=5", "no multiple of model.heads"),
        ("--user user --item item --set model.blocks=2", "are for sasrec"),
        ("--user user --item item --label liked>=2", "passes the label"),
        ("--label liked --model two_tower", "needs --user and --item"),
        ("--label liked --set model.dim=0", "model.dim must be at least 1"),
        ("--label liked --set model.negatives=5", "are for recommenders"),
    ],
)
def test_training_refuses(holdall, plays, flags, message):
    assert message in holdall.error("train", plays / "plays.csv", *flags.split())


def test_each_kind_of_model_refuses_the_others_commands(
    holdall, plays, recommenders, model, ratings, tmp_path
):
    own = recommenders["two_tower"]
    assert "use recommend" in holdall.error("predict", own, plays / "later.csv")
    assert "makes no lists" in holdall.error("recommend", model)
    assert "are for recommenders" in holdall.error("eval", model, ratings, "-k", 3)
    assert "recommender itself" in holdall.error("recommend", own, "--ranker", own)
    assert "needs a ranker" in holdall.error("recommend", own, "--set", "search.shortlist=5")
    assert "not in the model's catalogue" in holdall.error("similar", own, "--item", "i1", "--item", "x")
    assert '"item"' in holdall.error("recommend", own, "--history", plays / "users.csv")
    assert "from the items in the history" in holdall.error("vectors", own, "user")
    assert "needs the text of its ids" in holdall.error(
        "export", own, "--no-ids", "--out", tmp_path / "small"
    )
    damaged = shutil.copytree(own, tmp_path / "damaged") / "histories.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"\x07")
    assert "damaged" in holdall.error("recommend", damaged.parent)


def test_a_generated_log_can_be_learnt(holdall, tmp_path):
    holdall.run("generate", "--plays", "--rows", 20000, "--out", tmp_path / "log.csv.gz")
    flags = ["--user", "user_id", "--item", "item_id", "--time", "time", "--epochs", 2]
    valid = holdall.json("train", tmp_path / "log.csv.gz", *flags)["valid"]
    assert valid["ndcg"] > 2 * valid["popular"]["ndcg"]


@pytest.mark.parametrize(
    ("name", "options", "k", "popular", "least"),
    [
        ("gowalla", [], 20, (0.0416, 0.0317), 0.15),
        ("amazon-beauty", ["--time", "step"], 10, (0.0115, 0.0055), 0.06),
    ],
)
def test_public_logs(holdall, real_data, tmp_path, name, options, k, popular, least):
    folder = real_data / name
    holdall.run(
        "train",
        folder / "train.csv.gz",
        "--user",
        "user_id",
        "--item",
        "item_id",
        *options,
        "--epochs",
        1,
        "--out",
        tmp_path,
    )
    history = ["--history", folder / "valid.csv.gz"] if options else []
    scores = holdall.json("eval", tmp_path, folder / "test.csv.gz", "-k", k, *history)
    assert (scores["popular"]["recall"], scores["popular"]["ndcg"]) == pytest.approx(popular, abs=1e-4)
    assert scores["recall"] > least
