"""Slow and idle clients, which must shut nobody out."""

import contextlib
import json
import signal
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from servers import eventually, post_head, predict_on, read_reply, serving, train_on_tags

ROWS = [{"tags": "a|b"}]
BODY = json.dumps({"rows": ROWS}).encode()
PREDICT = "/holdall.serving.v1.Predictor/Predict"
# With these, no test passes by waiting for a client's time to run out.
PATIENT = ["serve.request_timeout=600", "serve.idle_timeout=600"]
# More than the 257 connections that serve.max_connections=1 allows.
CROWD = 400


@pytest.fixture(scope="module")
def tags_model(command, tmp_path_factory):
    return train_on_tags(command, tmp_path_factory.mktemp("models") / "tags")


def read_to_the_end(raw):
    with contextlib.suppress(ConnectionResetError):
        return raw.makefile("rb").read()
    return b""


def is_serving(channel):
    return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30) == b"\x08\x01"


@pytest.mark.parametrize(
    "sent",
    [b"", b"P", post_head(100)[:-2], post_head(100) + b"{", b"GET /health HTTP/1.1\r\n\r\n"],
    ids=["nothing", "a byte", "half a head", "half a body", "one request"],
)
def test_a_crowd_of_stalled_clients_gives_way_and_takes_no_threads(command, tags_model, sent):
    with (
        serving(command, tags_model, "serve.max_connections=1", *PATIENT) as server,
        contextlib.ExitStack() as stack,
    ):
        alone, threads = server.predict(ROWS), server.status("Threads")
        crowd = [stack.enter_context(server.send(sent)) for _ in range(CROWD)]
        assert server.ask(path="/health")[0] == 200
        assert server.predict(ROWS) == alone
        assert server.status("Threads") < threads + 10
        assert read_to_the_end(crowd[0]).count(b"HTTP/1.1") <= sent.startswith(b"GET")


def test_a_client_that_keeps_asking_keeps_its_connection_in_a_crowd(command, tags_model):
    with (
        serving(command, tags_model, "serve.max_connections=1", *PATIENT) as server,
        server.connect() as regular,
        contextlib.ExitStack() as stack,
    ):
        alone = server.predict(ROWS, regular)
        for _ in range(CROWD):
            stack.enter_context(server.send(b"P"))
            assert server.predict(ROWS, regular) == alone


def test_unfinished_handshakes_give_way(command, tags_model, certificates):
    (certificate, key), _ = certificates
    tls = [f"security.tls_certificate={certificate}", f"security.tls_key={key}"]
    context = ssl.create_default_context(cafile=certificate)
    with (
        serving(command, tags_model, "serve.max_connections=1", *PATIENT, *tls) as server,
        contextlib.ExitStack() as stack,
    ):
        crowd = [stack.enter_context(server.send(b"\x16\x03")) for _ in range(CROWD)]
        with context.wrap_socket(server.send(b""), server_hostname="localhost") as secure:
            secure.sendall(post_head(len(BODY)) + BODY)
            assert read_reply(secure).status == 200
        assert read_to_the_end(crowd[0]) == b""


@pytest.mark.parametrize("port", ["port", "grpc_port"])
def test_more_clients_than_descriptors_stop_neither_protocol_nor_a_swap(command, tags_model, tmp_path, port):
    link = tmp_path / "model"
    link.symlink_to(tags_model)
    command.run("export", tags_model, "--out", tmp_path / "newer")
    with (
        serving(command, link, "serve.watch_interval=0", *PATIENT, descriptors=200) as server,
        contextlib.ExitStack() as stack,
    ):
        for _ in range(CROWD):
            stack.enter_context(server.send(b"P", getattr(server, port)))
        with server.channel() as channel:
            assert is_serving(channel)
            assert predict_on(channel, ROWS).predictions == pytest.approx(server.predict(ROWS))
        before = server.version()
        link.unlink()
        link.symlink_to(tmp_path / "newer")
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.version() != before)
        assert server.metrics()["holdall_serve_model_failures_total"] == 0


def test_time_runs_out_for_half_a_request_and_for_an_unused_connection(command, tags_model):
    with (
        serving(command, tags_model, "serve.request_timeout=0.5", "serve.idle_timeout=1") as server,
        server.send(b"POST /pre") as head,
        server.send(post_head(100) + b"{") as body,
        server.send(b"") as idle,
        server.send(b"", server.grpc_port) as idle_grpc,
    ):
        for slow in (head, body):
            reply = read_reply(slow)
            assert (reply.status, b"serve.request_timeout" in reply.content) == (408, True)
        assert idle.recv(1) == b""
        eventually(lambda: idle_grpc.recv(1000) == b"")
        eventually(lambda: server.buffered_bytes() == 0)


def test_a_stalled_body_gives_up_its_memory(command, tags_model):
    limits = ["serve.max_request_bytes=2000", "serve.max_buffered_bytes=2000"]
    with (
        serving(command, tags_model, *limits, *PATIENT) as server,
        server.send(post_head(2000) + b" " * 1990) as stalled,
    ):
        reply = read_reply(stalled)
        assert (reply.status, b"serve.max_buffered_bytes" in reply.content) == (408, True)
        assert server.ask(BODY.ljust(2000))[0] == 200


def test_announced_bodies_hold_no_memory(command, tags_model):
    with serving(command, tags_model, *PATIENT) as server, contextlib.ExitStack() as stack:
        for _ in range(50):
            stack.enter_context(server.send(post_head(16 << 20) + b"{"))
        eventually(lambda: server.buffered_bytes() == 50)
        assert server.ask(BODY.ljust(16 << 20))[0] == 200


def test_a_client_that_reads_no_replies_gives_up_their_memory(command, tags_model):
    body = json.dumps({"rows": [{"tags": "a"}] * 60_000}, separators=(",", ":")).encode().ljust(1_000_000)
    limits = [f"serve.max_{name}_bytes={len(body)}" for name in ("request", "buffered")]
    with serving(command, tags_model, *limits, *PATIENT) as server, socket.socket() as deaf:
        deaf.settimeout(30)
        deaf.connect(("127.0.0.1", server.port))
        with pytest.raises(ConnectionError):
            deaf.sendall((post_head(len(body)) + body) * 100)
        eventually(lambda: server.buffered_bytes() == 0)
        assert server.ask(body)[0] == 200
        assert "holdall_serve_requests_total http 503" not in server.metrics()


def test_the_health_check_answers_while_requests_fill_every_place(command, tags_model):
    with (
        serving(command, tags_model, "serve.max_connections=2", "serve.batch_wait=10") as server,
        ThreadPoolExecutor(2) as pool,
        contextlib.ExitStack() as stack,
    ):
        waiting = [pool.submit(server.predict, ROWS * count) for count in (1, 2)]
        eventually(lambda: server.metrics()["holdall_serve_queued_rows"] == 3)
        for _ in range(CROWD):
            stack.enter_context(server.send(b"P"))
        status, reply = server.ask(BODY)
        assert (status, "serve.max_connections" in reply["error"]) == (503, True)
        assert server.ask(path="/health")[0] == 200
        with server.channel() as channel:
            # This fills their batch.
            predict_on(channel, ROWS * 2045)
        assert [len(request.result()) for request in waiting] == [1, 2]


@pytest.mark.parametrize("seconds", [0.5, 600], ids=["when its time is up", "when its place is needed"])
def test_a_silent_grpc_call_is_cancelled(command, tags_model, seconds):
    def has_given_way():
        if seconds == 600:
            with contextlib.suppress(grpc.RpcError):
                predict_on(channel, ROWS)
        return silent.done()

    with (
        serving(command, tags_model, "serve.max_connections=1", f"serve.request_timeout={seconds}") as server,
        server.channel() as channel,
        contextlib.ExitStack() as stack,
    ):
        ended = threading.Event()
        stack.callback(ended.set)
        # Of two, one takes the only place and the other is refused.
        calls = [channel.stream_unary(PREDICT).future(iter(ended.wait, True), timeout=100) for _ in range(2)]
        eventually(lambda: any(call.done() for call in calls))
        refused, silent = sorted(calls, key=lambda call: not call.done())
        assert is_serving(channel)
        eventually(has_given_way)
        assert "CANCELLED" in {refused.code().name, silent.code().name}
        eventually(
            lambda: channel.unary_unary(PREDICT).future(b"", timeout=30).code().name == "INVALID_ARGUMENT"
        )


def test_the_health_check_fails_during_a_stop(command, tags_model):
    with (
        serving(command, tags_model, "serve.drain_timeout=600", *PATIENT) as server,
        server.send(b"GET /health HTTP/1.1\r\n") as health,
        server.send(b"") as idle,
    ):
        server.process.terminate()
        assert idle.recv(1) == b""
        health.sendall(b"\r\n")
        reply = read_reply(health)
        assert (reply.status, json.loads(reply.content)["status"]) == (503, "draining")
        assert server.process.wait(60) == 0


def test_a_stop_waits_for_a_stalled_client_only_so_long(command, tags_model):
    with (
        serving(command, tags_model, "serve.drain_timeout=0.1", *PATIENT) as server,
        server.send(post_head(100) + b"{") as stalled,
    ):
        server.process.terminate()
        assert read_to_the_end(stalled) == b""
        assert server.process.wait(60) == 0
        assert "serve.drain_timeout has passed" in server.process.stderr.read()
