"""Starting `holdall serve` on loopback, and talking to it."""

import contextlib
import functools
import http.client
import importlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

PROTO = Path(__file__).parents[2] / "holdall/serving/grpc/holdall_serving.proto"


@functools.cache
def messages():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["protoc", f"-I{PROTO.parent}", f"--python_out={folder}", PROTO], check=True)
        sys.path.append(folder)
        return importlib.import_module("holdall_serving_pb2")


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def train_on_tags(command, folder):
    """A small model, whose one feature is the list `tags`."""
    rows = "label,tags\n" + "1,a|b\n0,b|c\n1,a\n0,c|c|d\n" * 100
    command.run("train", "-", "--epochs", 2, "--kind", "tags=list", "--out", folder, input=rows)
    return folder


def predictions_of(command, model, rows):
    """What `holdall predict` gives for these dicts of texts."""
    lines = [rows[0], *(row.values() for row in rows)]
    text = "".join(",".join(cells) + "\n" for cells in lines)
    return command.json("predict", model, "-", input=text)["predictions"]


def post_head(length, *headers, version="1.1"):
    lines = [f"POST /predict HTTP/{version}", f"Content-Length: {length}", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def read_reply(raw, method="POST"):
    """The next reply on a socket, with its body as `content`."""
    reply = http.client.HTTPResponse(raw, method=method)
    reply.begin()
    reply.content = reply.read()
    return reply


class Server:
    def __init__(self, process):
        self.process = process
        line = process.stdout.readline()
        assert line, process.stderr.read()
        self.started = json.loads(line)
        self.port = int(self.started["http"].rpartition(":")[2])

    @property
    def grpc_port(self):
        if "grpc" not in self.started:
            pytest.skip("this program was built without gRPC")
        return int(self.started["grpc"].rpartition(":")[2])

    def status(self, name):
        """A number of the process's, from the kernel."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))

    def connect(self, existing=None):
        if existing:
            return contextlib.nullcontext(existing)
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30))

    def ask(self, body=None, path="/predict", headers=None, connection=None):
        """The status and the JSON of the reply."""
        with self.connect(connection) as its:
            text = json.dumps(body) if isinstance(body, dict) else body
            its.request("GET" if body is None else "POST", path, text, headers or {})
            reply = its.getresponse()
            return reply.status, json.loads(reply.read())

    def predict(self, rows, connection=None):
        status, reply = self.ask({"rows": rows}, connection=connection)
        assert status == 200, reply
        return reply["predictions"]

    def version(self):
        return self.ask(path="/health")[1]["model_version"]

    def metrics(self, connection=None):
        with self.connect(connection) as its:
            its.request("GET", "/metrics")
            families = text_string_to_metric_families(its.getresponse().read().decode())
        return {
            " ".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples
        }

    def buffered_bytes(self):
        return self.metrics()["holdall_serve_buffered_bytes"]

    def send(self, data, port=None):
        raw = socket.create_connection(("127.0.0.1", port or self.port), timeout=30)
        raw.sendall(data)
        return raw

    def channel(self, certificate=None):
        address = f"127.0.0.1:{self.grpc_port}"
        # Channels would otherwise share one connection.
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        if certificate is None:
            return grpc.insecure_channel(address, options)
        return grpc.secure_channel(address, grpc.ssl_channel_credentials(certificate.read_bytes()), options)


def predict_on(channel, rows, **options):
    """`rows` are dicts of texts, or the bytes of a message."""
    if not isinstance(rows, bytes):
        cells = [{"cells": list(row.values())} for row in rows]
        rows = messages().PredictRequest(columns=list(rows[0]), rows=cells).SerializeToString()
    call = channel.unary_unary("/holdall.serving.v1.Predictor/Predict")
    return messages().PredictReply.FromString(call(rows, timeout=30, **options))


@contextlib.contextmanager
def serving(command, model, *settings, env=None, host="127.0.0.1", descriptors=None, flags=()):
    words = ["prlimit", f"--nofile={descriptors}"] if descriptors else []
    words += [command.program, "serve", model, "--http", f"{host}:0", "--json", *flags]
    words += ["--grpc", f"{host}:0"] if command.has_grpc else []
    words += [word for setting in settings for word in ("--set", setting)]
    clean = {name: value for name, value in os.environ.items() if not name.startswith("HOLDALL_")}
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=clean | (env or {})
    ) as process:
        try:
            yield Server(process)
            process.terminate()
            assert process.wait(60) == 0, process.stderr.read()
        finally:
            process.kill()
