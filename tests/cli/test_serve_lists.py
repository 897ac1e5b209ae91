"""/recommend and /similar answer as the commands do."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from servers import eventually, messages, serving


@pytest.fixture(scope="module")
def server(holdall, recommenders):
    with serving(holdall, recommenders["sasrec"], "serve.max_request_rows=50") as started:
        yield started


def listed(server, path="/recommend", **body):
    status, reply = server.ask(body, path)
    assert status == 200, reply
    return {key: reply[key] for key in ("items", "scores")}


def printed(holdall, *arguments):
    return [{key: its[key] for key in ("items", "scores")} for its in holdall.json(*arguments)["lists"]]


def test_lists_are_those_of_the_commands(holdall, recommenders, server, tmp_path):
    model = recommenders["sasrec"]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda user: listed(server, user=user), range(300))) == printed(
            holdall, "recommend", model
        )
    assert [listed(server, "/similar", item="i3", k=4)] == printed(
        holdall, "similar", model, "--item", "i3", "-k", 4
    )
    (tmp_path / "new.csv").write_text("user,item\n5,i9\n5,i2\nnew,i9\nnew,i2\n")
    expected = printed(
        holdall, "recommend", model, "--history", tmp_path / "new.csv", "--users", tmp_path / "new.csv"
    )
    assert [listed(server, user=user, history=["i9", "i2"]) for user in ("5", None)] == expected
    best = listed(server, user=5, k=12)["items"]
    assert listed(server, user=5, exclude=best[:2])["items"] == best[2:]
    assert listed(server, user=5, candidates=best[::-2])["items"] == best[1::2]
    assert listed(server, user=5, candidates=[])["items"] == []
    reply = server.ask({"history": ["unknown"]}, "/recommend")[1]
    assert (reply["popular"], reply["unknown_items"], reply["model_version"]) == (True, 1, server.version())
    assert server.metrics()["holdall_serve_popular_lists_total"] >= 1


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/recommend", {}, 400, "a field is missing"),
        ("/recommend", {"user": 1, "count": 3}, 400, '"count" is unknown'),
        ("/recommend", {"user": 1, "k": 0}, 400, "at least 1"),
        ("/recommend", {"user": 1, "k": 2.5}, 400, "whole number"),
        ("/recommend", {"user": [1]}, 400, "a string or a number"),
        ("/recommend", {"history": "i1"}, 400, "an array of ids"),
        ("/recommend", '{"user": 1, "user": 2}', 400, "twice"),
        ("/recommend", '{"user": 1', 400, "not valid JSON"),
        ("/recommend", b'{"user": "\xe9"}', 400, "the byte at offset 10 is not UTF-8"),
        ("/recommend", {"user": 1, "k": 2**40}, 413, "serve.max_request_rows"),
        ("/recommend", {"history": ["i1"] * 51}, 413, "history"),
        ("/similar", {"item": "unknown"}, 400, "catalogue"),
        ("/similar", {"item": "i1", "exclude": []}, 400, '"exclude" is unknown'),
        ("/predict", {"rows": []}, 404, "/recommend"),
    ],
)
def test_refusals(server, path, body, status, message):
    got, reply = server.ask(body, path)
    assert (got, message in reply["error"]) == (status, True), reply


def test_grpc(server):
    def ask(method, **fields):
        request = getattr(messages(), f"{method}Request")(**fields).SerializeToString()
        call = channel.unary_unary(f"/holdall.serving.v1.Predictor/{method}")
        return messages().ListReply.FromString(call(request, timeout=30))

    with server.channel() as channel:
        fields = {"user": "5", "history": ["i9", "x"], "exclude": ["i15"], "k": 4, "keep_seen": True}
        reply, expected = ask("Recommend", **fields), listed(server, **fields)
        assert (reply.items, reply.unknown_items, reply.popular) == (expected["items"], 1, False)
        assert list(reply.scores) == pytest.approx(expected["scores"])
        assert set(ask("Recommend", candidates={"ids": ["i1", "i2"]}).items) == {"i1", "i2"}
        assert ask("Recommend", user="5", candidates={}).items == []
        assert ask("Similar", item="i3").items == listed(server, "/similar", item="i3")["items"]
        for fields, code in [
            ({"k": -1}, "INVALID_ARGUMENT"),
            ({"exclude": ["i1"] * 51}, "RESOURCE_EXHAUSTED"),
        ]:
            with pytest.raises(grpc.RpcError) as error:
                ask("Recommend", **fields)
            assert error.value.code().name == code


def test_the_model_and_its_ranker_are_swapped(holdall, recommenders, ranker, tmp_path):
    model, own = tmp_path / "model", shutil.copytree(ranker, tmp_path / "ranker")
    holdall.run("export", recommenders["two_tower"], "--out", model)
    with serving(
        holdall, model, "serve.watch_interval=0.02", "search.method=approximate", flags=["--ranker", own]
    ) as server:
        versions = [server.version()]
        holdall.run("export", recommenders["sasrec"], "--out", model, "--precision", "fp16")
        eventually(lambda: server.version() not in versions)
        versions.append(server.version())
        holdall.run("export", ranker, "--out", tmp_path / "next", "--precision", "int4")
        own.rename(tmp_path / "old")
        (tmp_path / "next").rename(own)
        eventually(lambda: server.version() not in versions)
        assert [listed(server, user=8)] == printed(holdall, "recommend", model, "--user", 8, "--ranker", own)


def test_a_click_model_makes_no_lists(holdall, model, ranker):
    with serving(holdall, model) as server:
        assert server.ask({"user": 1}, "/recommend")[0] == 404
    assert "are for a recommender" in holdall.error(
        "serve", model, "--ranker", ranker, "--http", "127.0.0.1:0"
    )
