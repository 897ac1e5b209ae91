import contextlib
import csv
import gzip
import http.client
import json
import random
import shutil
import signal
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from servers import eventually, messages, predict_on, serving

GOOD = {"user": "u1", "price": 2.5, "tags": ["a", "b"], "new": True, "id": 9007199254740993}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    rng = random.Random(0)
    path = tmp_path_factory.mktemp("data") / "shop.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["label", *GOOD])
        for _ in range(3000):
            user, price, tags = (
                rng.choice(["u1", 'é,"x"', " 漢 ", ""]),
                rng.choice(["", "NA", rng.random()]),
                rng.sample("abcd", rng.randrange(4)),
            )
            new, number = rng.random() < 0.5, 2**53 + rng.randrange(4)
            writer.writerow(
                [
                    int(rng.random() < 0.1 + 0.3 * new + 0.1 * (number % 4) + 0.2 * ("a" in tags)),
                    user,
                    price,
                    "|".join(tags),
                    new,
                    number,
                ]
            )
    return path


@pytest.fixture(scope="module")
def rows(shop):
    with shop.open(newline="") as file:
        return list(csv.DictReader(file))


def train(command, data, folder, *arguments):
    kinds = ["--kind", "tags=list", "--kind", "id=category", "--kind", "price=number"]
    command.run("train", data, "--epochs", 1, "--out", folder, *kinds, *arguments)
    return folder


@pytest.fixture(scope="module")
def shop_model(command, shop, tmp_path_factory):
    return train(command, shop, tmp_path_factory.mktemp("models") / "shop")


@pytest.fixture(scope="module")
def server(command, shop_model):
    with serving(
        command, shop_model, "serve.max_request_bytes=1000000", "serve.max_request_rows=3000"
    ) as started:
        yield started


def as_typed(row):
    price = None if row["price"] in ("", "NA") else float(row["price"])
    typed = {
        "user": row["user"] or None,
        "price": price,
        "tags": row["tags"].split("|"),
        "id": int(row["id"]),
    }
    return {"extra": [{"nested": 1}], "new": row["new"] == "True"} | typed


@pytest.mark.parametrize("kind", ["linear", "fm", "deepfm", "dlrm", "dcnv2"])
@pytest.mark.parametrize("kernels", ["auto", "avx2"])
def test_its_numbers_are_those_of_predict_in_requests_of_any_size(
    command, shop, rows, tmp_path, monkeypatch, kind, kernels
):
    if kernels != "auto" and kernels not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this processor lacks {kernels}")
    monkeypatch.setenv("HOLDALL_INSTRUCTION_SET", kernels)
    model = train(command, shop, tmp_path / "model", "--model", kind)
    expected = command.predict(model, shop)
    with serving(command, model) as server, server.connect() as connection, server.channel() as channel:
        assert server.predict(rows) == expected
        assert server.predict([as_typed(row) for row in rows]) == expected
        assert list(predict_on(channel, rows).predictions) == np.float32(expected).tolist()
        for size in (0, *range(1, 35), 100, 129):
            assert server.predict(rows[size : 2 * size], connection) == expected[size : 2 * size]


def test_a_libfm_model_takes_ids_or_cells(command, tmp_path):
    lines = [f"{i % 5} {i % 7}:1 {7 + i % 3}:0.5" + " 20:2 21:1" * (i % 2) for i in range(500)]
    (tmp_path / "data.libfm").write_text("\n".join(lines) + "\n")
    command.run("train", tmp_path / "data.libfm", "--epochs", 2, "--out", tmp_path / "model")
    rows = [
        {"f1": i % 7, "f2": f"{7 + i % 3}:0.5", "f3": ["20:2"] * (i % 2), "f4": 21.0 if i % 2 else None}
        for i in range(500)
    ]
    with serving(command, tmp_path / "model") as server:
        assert server.predict(rows) == command.predict(tmp_path / "model", tmp_path / "data.libfm")
        assert 'rows[0]["f2"]: "x" is neither' in server.ask({"rows": [rows[0] | {"f2": "x"}]})[1]["error"]


def test_a_boolean_takes_the_training_datas_word_or_is_refused(command, tmp_path):
    pairs = {"a": ("no", "yes"), "b": ("N", "Y"), "c": ("FALSE", "TRUE"), "d": ("", "Yes"), "e": ("F", "M")}
    lines = [",".join([str(n % 3 % 2), *(pair[n % 3 % 2] for pair in pairs.values())]) for n in range(300)]
    (tmp_path / "data.csv").write_text("\n".join(["label,a,b,c,d,e", *lines]))
    command.run("train", tmp_path / "data.csv", "--epochs", 2, "--out", tmp_path / "model")
    sent = [dict.fromkeys("abc", False) | {"d": None, "e": "F"}, dict.fromkeys("abcd", True) | {"e": "M"}]
    with serving(command, tmp_path / "model") as server:
        assert server.predict(sent) == command.predict(tmp_path / "model", tmp_path / "data.csv")[:2]
        assert (
            '["e"]: "False" is a flag, but the training data had no words'
            in server.ask({"rows": [sent[0] | {"e": False}]})[1]["error"]
        )


def test_unknown_values_have_a_metric_and_draw_one_warning(command, tmp_path):
    users = [f'Ann "{n}"' for n in range(40)]
    lines = [f"{n % 2}\t{user}\n" for n, user in enumerate(users * 50)]
    command.run(
        "train", "-", "--epochs", 1, "--out", tmp_path / "model", input='label\tu"ser\n' + "".join(lines)
    )
    with serving(command, tmp_path / "model") as server, server.connect() as connection:
        for user in [*users, *map(str.lower, users * 2)]:
            server.predict([{'u"ser': user}], connection)
        metrics = server.metrics(connection)
        server.process.terminate()
        log = server.process.stderr.read()
    counts = [metrics[f'holdall_serve_{name}_total u"ser'] for name in ("values", "unknown_values")]
    assert (counts, log.count("nearly matches the known")) == ([120, 80], 1)


def second_row(text):
    return f'{{"rows": [{json.dumps(GOOD)}, {text}]}}'


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("", "the body is empty"),
        ("[1]", "no object"),
        ("{}", '"rows" is missing'),
        ('{"row": []}', '"row" is unknown'),
        ('{"rows": {}}', '"rows" is no array'),
        ('{"rows": [], "rows": []}', "given twice"),
        ('{"rows": []} {}', "the body"),
        ('{"rows": [{"user": "u1"', "not valid JSON"),
        (second_row(json.dumps(GOOD) + "}"), "the body after rows[1] is not valid JSON"),
        (second_row('{"user": "u1", "item" 3}'), "rows[1] is not valid JSON"),
        (b'{"rows": [{"user": "\xff"}]}', "the byte at offset 20 is not UTF-8"),
        (b'\xef\xbb\xbf{"rows": [{"user": "\xc3\xa9\xe9"}]}', "the byte at offset 25 is not UTF-8"),
        ('{"rows": []}'.encode("utf-16"), "the byte at offset 0 is not UTF-8"),
        ('{"rows":\t[{"a\\\\":\n"\\"\t"}]}', "a string has a control character at offset 21"),
        ('{"rows": [' + "[" * 100_000 + "]" * 100_000 + "]}", "rows[0] is no object"),
        (second_row("7"), "rows[1] is no object"),
        (second_row(json.dumps(GOOD).replace("user", "usr")), 'rows[1]["user"] is missing'),
        (second_row(json.dumps(GOOD).replace("price", "user")), 'rows[1]["user"] is given twice'),
        (
            second_row(json.dumps(GOOD | {"price": "1,5\n<b>"})),
            r'rows[1]["price"]: "1,5\n<b>" is not a number',
        ),
        (
            second_row(json.dumps(GOOD | {"price": float("nan")})),
            'rows[1]["price"]: "NaN" is not a JSON value',
        ),
        (second_row(json.dumps(GOOD | {"user": ["u1"]})), 'rows[1]["user"] must be'),
        (second_row(json.dumps(GOOD | {"tags": [["a"]]})), 'rows[1]["tags"] must be'),
        (second_row(json.dumps(GOOD | {"user": "\ud800"})), 'rows[1]["user"] is not valid JSON'),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_bad_body_gets_400_that_names_the_field(server, body, words):
    with server.connect() as connection:
        status, reply = server.ask(body, connection=connection)
        assert (status, reply["model_version"]) == (400, server.started["model_version"])
        assert words in reply["error"]
        assert len(server.predict([GOOD], connection)) == 1


def test_a_body_means_the_same_however_it_is_sent(server):
    body = json.dumps({"rows": [GOOD]}, indent=2).encode()
    expected = server.ask(body)
    assert server.ask(b"\xef\xbb\xbf" + body.replace(b"\n", b"\r\n")) == expected
    assert server.ask(iter([body[:9], body[9:]])) == expected
    assert server.ask(gzip.compress(body), headers={"Content-Encoding": "gzip"}) == expected
    odd = {
        "Content-Type": "multipart/form-data; boundary=x",
        "Range": "bytes=0-1",
        "Accept-Encoding": "br",
        "Expect": "100-continue",
    }
    assert server.ask(body, headers=odd) == expected
    request = b"POST /predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    with server.send(request * 2 + b"GET /health HTTP/1.0\r\n\r\n") as raw:
        assert raw.makefile("rb").read().count(b"200 OK") == 3


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"POST /predict HTTP/1.1\r\nContent-Length: 1000001\r\n\r\n", 413),
        (b"POST /predict HTTP/1.1\r\nContent-Length: 99999999999999999999999\r\n\r\n", 413),
        (b"POST /predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nfffff\r\n" + b" " * 0xFFFFF, 413),
        (b"POST /predict HTTP/1.1\r\n\r\n", 411),
        (b"POST /predict HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 411),
        (b"POST /predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (b"GET /health HTTP/1.1\r\n" + b"A: b\r\n" * 10_000, 400),
        (b"hello\r\n\r\n", 400),
        (b"PUT /predict HTTP/1.1\r\nContent-Length: 5\r\n\r\n", 405),
        (b"POST /other HTTP/1.1\r\nContent-Length: 5\r\n\r\n", 404),
    ],
    ids=lambda value: repr(value)[:70],
)
def test_a_bad_request_is_refused_without_waiting_for_its_body(server, request_bytes, status):
    with server.send(request_bytes) as raw:
        head, _, body = raw.makefile("rb").read().partition(b"\r\n\r\n")
    assert int(head.split()[1]) == status
    assert b"Connection: close" in head
    assert json.loads(body)["error"]


def test_oversized_and_bad_requests_on_both_protocols(server, rows):
    assert server.ask(gzip.compress(b" " * 50_000_000), headers={"Content-Encoding": "gzip"})[0] == 413
    assert "serve.max_request_rows" in server.ask({"rows": [GOOD] * 3001})[1]["error"]
    row = rows[0]
    cases = [
        ([row] * 3001, "RESOURCE_EXHAUSTED", "serve.max_request_rows"),
        ([row | {"user": "x" * 1_000_000}], "RESOURCE_EXHAUSTED", ""),
        ([{"user": "u1"}], "INVALID_ARGUMENT", 'lacks "price"'),
        ([row, row | {"price": "x"}], "INVALID_ARGUMENT", 'rows[1]["price"]'),
        ([row, row | {"more": ""}], "INVALID_ARGUMENT", "rows[1] does not have 6 cells"),
        (b"\x0a\xff\xff", "INVALID_ARGUMENT", "not as holdall_serving.proto says"),
    ]
    with server.channel() as channel:
        for request, code, words in cases:
            with pytest.raises(grpc.RpcError) as caught:
                predict_on(channel, request)
            assert caught.value.code().name == code
            assert words in caught.value.details()
        assert predict_on(channel, [row]).model_version == server.version()


def test_concurrent_requests_share_a_batch_up_to_the_queues_limit(command, shop, shop_model, rows):
    expected = command.predict(shop_model, shop)
    with (
        serving(command, shop_model, "serve.batch_wait=10", "serve.max_queued_rows=2048") as server,
        ThreadPoolExecutor(8) as pool,
    ):
        parts = [pool.submit(server.predict, rows[first : first + 256]) for first in range(0, 1792, 256)]
        eventually(lambda: server.metrics()["holdall_serve_queued_rows"] == 1792)
        assert server.ask({"rows": rows[:257]})[0] == 503
        last = server.predict(rows[1792:2048])
        assert [value for part in parts for value in part.result()] + last == expected[:2048]
        metrics = server.metrics()
    assert (metrics["holdall_serve_batches_total"], metrics["holdall_serve_rows_total"]) == (1, 2048)
    assert (
        metrics["holdall_serve_requests_total http 200"]
        == metrics["holdall_serve_request_seconds_bucket http +Inf"]
        == 8
    )
    assert metrics["holdall_serve_requests_total http 503"] == 1


def test_swaps_drop_no_request_and_each_reply_is_its_versions(command, shop, rows, tmp_path):
    folder, expected, seen, done = train(command, shop, tmp_path / "model"), {}, set(), threading.Event()

    def over_http():
        with server.connect() as connection:
            while not done.is_set():
                reply = server.ask({"rows": rows[:1]}, connection=connection)[1]
                seen.add((reply["model_version"], np.float32(reply["predictions"][0])))

    def over_grpc():
        with server.channel() as channel:
            while not done.is_set():
                reply = predict_on(channel, rows[:1])
                seen.add((reply.model_version, np.float32(reply.predictions[0])))

    with serving(command, folder, "serve.watch_interval=0.02") as server, ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(over_http), pool.submit(over_grpc)]
        try:
            for seed in range(1, 12):
                expected[server.version()] = np.float32(command.predict(folder, shop)[0])
                eventually(lambda: {version for version, _ in seen.copy()} == expected.keys())
                if seed <= 10:
                    train(command, shop, folder, "--seed", seed, "--threads", 1)
                    eventually(lambda: server.version() not in expected)
        finally:
            done.set()
        assert [client.result() for client in clients] == [None, None]
        assert server.metrics()["holdall_serve_model_swaps_total"] == 10
    assert seen == set(expected.items())


def test_a_damaged_model_is_not_swapped_in(command, shop, shop_model, tmp_path):
    folder, newer = tmp_path / "model", train(command, shop, tmp_path / "newer", "--seed", 1)
    shutil.copytree(shop_model, folder)
    with serving(command, folder, "serve.watch_interval=0") as server:
        before = server.ask({"rows": [GOOD]})
        shutil.rmtree(folder)
        server.process.send_signal(signal.SIGHUP)
        assert "keeping the model" in server.process.stderr.readline()
        for name in ("weights.safetensors", "vocabularies.safetensors", "model.json"):
            shutil.copytree(newer, folder, dirs_exist_ok=True)
            (folder / name).write_bytes((newer / name).read_bytes()[:-8] + b"damaged!")
            server.process.send_signal(signal.SIGHUP)
            assert name in server.process.stderr.readline()
            assert server.ask({"rows": [GOOD]}) == before
        shutil.copytree(newer, folder, dirs_exist_ok=True)
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.ask({"rows": [GOOD]}) != before)
        assert server.metrics()["holdall_serve_model_failures_total"] == 4


def test_sigterm_lets_the_requests_in_progress_finish(command, shop_model, rows):
    body = json.dumps({"rows": [GOOD]}).encode()
    with (
        serving(command, shop_model, "serve.batch_wait=1") as server,
        ThreadPoolExecutor(1) as pool,
        server.channel() as channel,
    ):
        with (
            server.send(b"POST /predict HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body)) as half,
            server.send(b"") as idle,
        ):
            call = pool.submit(predict_on, channel, rows[:2])
            eventually(lambda: call.done() or server.metrics()["holdall_serve_queued_rows"] == 2)
            server.process.terminate()
            assert idle.recv(1) == b""
            with pytest.raises(ConnectionRefusedError):
                server.send(b"")
            half.sendall(body)
            assert b'"predictions"' in half.makefile("rb").read()
            assert len(call.result().predictions) == 2
        assert server.process.wait(60) == 0


def test_sigterm_answers_the_grpc_calls_on_their_way_and_waits_for_no_watcher(command, shop_model, rows):
    cells = [{"cells": list(row.values())} for row in rows[:100]]
    request = messages().PredictRequest(columns=list(rows[0]), rows=cells).SerializeToString()
    with serving(command, shop_model, "serve.drain_timeout=600") as server, server.channel() as channel:
        watcher = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=100)
        assert next(watcher) == b"\x08\x01"
        call = channel.unary_unary("/holdall.serving.v1.Predictor/Predict")
        calls = [call.future(request, timeout=30) for _ in range(50)]
        server.process.terminate()
        assert {its.code().name for its in calls} == {"OK"}
        assert next(watcher) == b"\x08\x02"
        while (code := call.future(request, timeout=30).code().name) == "OK":
            pass
        assert (code, server.process.wait(60)) == ("UNAVAILABLE", 0)


def test_a_token_guards_all_but_the_health_check_and_tls_is_offered(
    command, shop_model, rows, certificates, tmp_path
):
    (certificate, key), (_, other_key) = certificates
    for flag in ("--http", "--grpc"):
        for host in ("0.0.0.0", "[::]", "127.example"):
            assert "needs a shared token" in command.error("serve", shop_model, flag, f"{host}:0")
    mismatch = ["--set", f"security.tls_certificate={certificate}", "--set", f"security.tls_key={other_key}"]
    assert "does not belong" in command.error("serve", shop_model, "--http", "0", *mismatch)
    assert "secret" not in command.run("config", env={"HOLDALL_TOKEN": "secret"}).stdout

    (tmp_path / "token").write_text("secret\r\n")
    settings = [f"token_file={tmp_path / 'token'}", f"tls_certificate={certificate}", f"tls_key={key}"]
    with serving(command, shop_model, *(f"security.{setting}" for setting in settings)) as server:
        context = ssl.create_default_context(cafile=certificate)
        with contextlib.closing(
            http.client.HTTPSConnection("127.0.0.1", server.port, context=context)
        ) as secure:
            assert server.ask(path="/health", connection=secure)[0] == 200
            assert server.ask(path="/metrics", connection=secure)[0] == 401
            for shown, status in [
                ("", 401),
                ("Bearer secre", 401),
                ("Bearer secretsecret", 401),
                ("bearer secret", 400),
            ]:
                assert (
                    server.ask("not JSON", headers={"Authorization": shown}, connection=secure)[0] == status
                )
            assert (
                server.ask({"rows": rows}, headers={"Authorization": "Bearer secret"}, connection=secure)[0]
                == 200
            )
        with pytest.raises((http.client.HTTPException, ConnectionError)):
            server.ask(path="/health")
        with server.channel(certificate) as channel:
            assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30) == b"\x08\x01"
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                predict_on(channel, b"\x0a\xff\xff")
            assert predict_on(channel, rows[:1], metadata=[("authorization", "Bearer secret")]).predictions


def test_it_does_not_start_on_a_bad_address_a_taken_port_or_no_model(command, server, shop_model, tmp_path):
    for address in ("localhost", "127.0.0.1:70000", "http://localhost:80", ""):
        assert "HOST:PORT" in command.error("serve", shop_model, "--http", address)
    for flag in ("http", "grpc") if command.has_grpc else ("http",):
        assert "cannot listen" in command.error(
            "serve", shop_model, f"--{flag}", server.started[flag], status=1
        )
    assert "not a model folder" in command.error("serve", tmp_path, "--http", "0")
