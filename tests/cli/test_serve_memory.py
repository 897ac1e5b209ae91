"""The server's memory, under requests that grow to many times their size when they are read."""

import contextlib
import gzip
import json
import random
import select
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from servers import eventually, messages, post_head, predict_on, serving, train_on_tags

MIB = 2**20
BUDGET = 48 * MIB
CORES = 2
# What docs/serving.md allows beside the budget: each core's own memory, and what its thread keeps.
BESIDE = CORES * (8 + 16) * MIB
LIMITS = [f"serve.max_buffered_bytes={BUDGET}", f"serve.max_request_bytes={8 * MIB}", f"threads={CORES}"]


@pytest.fixture(scope="module")
def tags_model(command, tmp_path_factory):
    return train_on_tags(command, tmp_path_factory.mktemp("models") / "tags")


@pytest.fixture
def server(command, tags_model):
    with serving(command, tags_model, *LIMITS) as started:
        yield started


def joined(items):
    return "|".join("a" * items)


def body_of(cells):
    return json.dumps({"rows": [{"tags": cell} for cell in cells]}, separators=(",", ":")).encode()


def memory(server, name):
    if "libasan" in Path(f"/proc/{server.process.pid}/maps").read_text():
        pytest.skip("the address sanitizer keeps what is freed")
    return server.status(name) * 1024


@pytest.mark.parametrize(
    ("cell", "rows", "clients", "encoding"),
    [
        (joined(2000), 1000, 16, "identity"),
        (joined(30), 50_000, 16, "identity"),
        ([7] * 1000, 1000, 24, "identity"),
        (joined(300_000), 1, 16, "identity"),
        (joined(1000), 100, 100, "identity"),
        (joined(2000), 1000, 8, "gzip"),
    ],
    ids=["long lists", "many rows", "arrays", "one huge list", "many clients", "gzipped"],
)
def test_large_requests_stay_within_the_budget_and_leave_nothing_behind(
    server, cell, rows, clients, encoding
):
    body = body_of([cell] * rows)
    body = gzip.compress(body) if encoding == "gzip" else body
    before = memory(server, "VmRSS")
    with ThreadPoolExecutor(clients) as pool:
        asked = [
            pool.submit(server.ask, body, headers={"Content-Encoding": encoding}) for _ in range(clients)
        ]
    assert memory(server, "VmHWM") - before < BUDGET + BESIDE
    eventually(lambda: server.buffered_bytes() == 0 and memory(server, "VmRSS") - before < BESIDE)

    replies = [request.result() for request in asked]
    answers = [reply["predictions"] for status, reply in replies if status == 200]
    refusals = {
        (status, "serve.max_buffered_bytes" in reply["error"]) for status, reply in replies if status != 200
    }
    assert refusals <= {(503, True)}
    assert answers[0] == server.predict([{"tags": cell}]) * rows
    assert answers.count(answers[0]) == len(answers)


def test_large_grpc_messages_stay_within_the_budget(server):
    rows = [{"cells": [joined(2000)]}] * 1000
    message = messages().PredictRequest(columns=["tags"], rows=rows).SerializeToString()
    before = memory(server, "VmRSS")
    with server.channel() as channel, ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: predict_on(channel, message), range(8)))
    assert [len(reply.predictions) for reply in replies] == [1000] * 8
    assert memory(server, "VmHWM") - before < BUDGET + BESIDE


def test_a_request_that_is_predicted_in_pieces_gets_the_numbers_of_predict(
    command, tags_model, server, tmp_path
):
    rng = random.Random(0)
    cells = ["|".join(rng.choices("abcdx", k=rng.randrange(1, 2000))) for _ in range(1000)]
    (tmp_path / "rows.csv").write_text("\n".join(["tags", *cells, ""]))
    expected = command.predict(tags_model, tmp_path / "rows.csv")
    assert server.predict([{"tags": cell} for cell in cells]) == expected
    assert server.metrics()["holdall_serve_batches_total"] > 1
    assert server.predict([{"tags": cell.split("|")} for cell in cells]) == expected
    with server.channel() as channel:
        reply = predict_on(channel, [{"tags": cell} for cell in cells])
    assert list(reply.predictions) == np.float32(expected).tolist()
    status, reply = server.ask(body_of([*cells, {}]))
    assert (status, 'rows[1000]["tags"]' in reply["error"]) == (400, True)


def test_a_row_that_could_never_fit_is_too_large_and_not_overload(server):
    status, reply = server.ask(body_of([joined(1_000_000)]))
    assert (status, "serve.max_buffered_bytes" in reply["error"]) == (413, True)
    with server.channel() as channel, pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
        predict_on(channel, [{"tags": joined(1_000_000)}])
    assert server.buffered_bytes() == 0


def test_requests_that_fit_one_at_a_time_take_turns(server):
    body = body_of([joined(400_000)])
    with ThreadPoolExecutor(4) as pool:
        assert [status for status, _ in pool.map(server.ask, [body] * 4)] == [200] * 4


def test_large_bodies_that_are_arriving_leave_room_for_small_ones(command, tags_model):
    part = 3_850_000
    small, large = (body_of(["a"]).ljust(size) for size in (200_000, 400_000))

    # The bodies soon count as stalled and give way, so a try may have to be repeated.
    def only_the_small_one_passes():
        with contextlib.ExitStack() as stack:
            eventually(lambda: server.buffered_bytes() == 0)
            arriving = [stack.enter_context(server.send(post_head(4 * MIB) + b" " * part)) for _ in range(2)]
            eventually(lambda: server.buffered_bytes() == 2 * part or select.select(arriving, [], [], 0)[0])
            statuses = [server.ask(body)[0] for body in (small, large)]
            return (statuses, server.buffered_bytes()) == ([200, 503], 2 * part)

    limits = [f"serve.max_buffered_bytes={8 * MIB}", f"serve.max_request_bytes={4 * MIB}"]
    with serving(command, tags_model, *limits) as server:
        eventually(only_the_small_one_passes)
