"""Joining, losing and leaving workers, on each back end."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import grpc
import jobs
import numpy as np
import pytest
import rpc_peers as peers

from holdall import rpc

on_each_backend = pytest.mark.parametrize("backend", peers.BACKENDS, ids=str)
GRPC = rpc.BackendType.GRPC


def launched(command, ranks, code, *arguments):
    start = jobs.launcher(command.program, "gloo", ranks)
    result = jobs.run([*start, sys.executable, "-c", textwrap.dedent(code), *arguments])
    assert result.returncode == 0, result.stderr
    return result


def listening(process):
    """The hosts and ports of a process's listening TCP sockets, in the kernel's notation."""
    sockets = {os.path.basename(os.path.realpath(path)) for path in Path(f"/proc/{process}/fd").iterdir()}
    lines = [
        line.split()
        for name in ("tcp", "tcp6")
        for line in Path(f"/proc/net/{name}").read_text().splitlines()
    ]
    return [line[1].split(":") for line in lines if line[3] == "0A" and f"socket:[{line[9]}]" in sockets]


@on_each_backend
def test_workers_meet_by_a_file_even_if_an_earlier_job_left_one(backend, tmp_path):
    path = tmp_path / "meet"
    path.write_text(f"holdall-meeting-1 127.0.0.1 {jobs.free_port()} 1\n")
    for _ in range(2):
        with peers.job(backend, 2, f"file://{path}") as others:
            assert rpc.rpc_sync("w1", peers.same, (1,)) == 1
            assert all(host.endswith("0100007F") for host, _ in listening(others[1].pid))
            rpc.shutdown()
        assert not path.exists()
    path.write_text("my notes")
    with pytest.raises(ValueError, match="holds something else"):
        rpc.init_rpc("w0", backend, f"file://{path}", 0, 2)
    assert path.read_text() == "my notes"


@on_each_backend
def test_twenty_workers_start_from_the_launchers_variables(backend, command):
    code = """
        import os, sys
        from holdall import rpc
        rpc.expose(lambda: int(os.environ["RANK"]), name="rank")
        rpc.init_rpc("w" + os.environ["RANK"], rpc.BackendType[sys.argv[1]])
        print(sum(rpc.wait_all([rpc.rpc_async(rank, "rank") for rank in range(20)])))
        rpc.shutdown()
    """
    assert launched(command, 20, code, backend.name).stdout.split() == ["190"] * 20


@on_each_backend
def test_workers_run_beside_a_default_group(backend, command):
    code = """
        import sys, numpy as np
        from holdall import distributed, rpc
        world = distributed.init_process_group()
        rpc.expose(np.negative)
        rpc.init_rpc(f"w{world.rank()}", rpc.BackendType[sys.argv[1]])
        values = rpc.rpc_sync(1 - world.rank(), np.negative, (np.ones(1),))
        distributed.all_reduce(values)
        rpc.shutdown()
        distributed.all_reduce(values)
        print(values)
    """
    result = launched(command, 2, code, backend.name)
    assert (result.stdout.split(), result.stderr) == (["[-4.]"] * 2, "")


@on_each_backend
def test_python_and_cpp_call_each_other(backend, command):
    port = jobs.free_port()
    place = {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    program = command.program.with_name("example_rpc")
    if not program.exists():
        pytest.skip("the C++ examples are not built")
    with subprocess.Popen(
        [program, backend.name], env=jobs.environment(place), stdout=subprocess.PIPE, text=True
    ) as cpp:
        rpc.init_rpc("w0", backend, f"tcp://127.0.0.1:{port}", 0, 2)
        try:
            np.testing.assert_array_equal(
                rpc.rpc_sync("w1", "count_to", (3,)), np.float32([1, 2, 3]), strict=True
            )
            assert rpc.rpc_sync("w1", "add_up", (rpc.RRef(np.ones(4, np.float32)),)) == 4
            with pytest.raises(ValueError, match="argument 1: expected an integer, not a string"):
                rpc.rpc_sync("w1", "count_to", ("3",))
        finally:
            rpc.shutdown(timeout=60)
        printed = cpp.communicate(timeout=60)[0]
    assert printed.startswith(
        "the sum is 5050, and the error is on w0: no negative numbers in Python\nTraceback"
    )


@on_each_backend
@pytest.mark.parametrize(
    ("number", "reason"), [(signal.SIGKILL, "it ended"), (signal.SIGSTOP, "no sign of life")]
)
def test_a_dead_worker_is_named_and_the_others_go_on(backend, number, reason):
    with peers.job(backend, peer_timeout=2) as others:
        waiting = rpc.rpc_async("w2", peers.block, ("never",), timeout=0)
        others[2].send_signal(number)
        large = rpc.rpc_async("w2", peers.same, (np.zeros(4_000_000),))
        for fails in (waiting.wait, large.wait, rpc.remote("w2", peers.echo).to_here):
            with pytest.raises(rpc.PeerError, match=rf"lost w2 \(rank 2\): {reason}"):
                fails()
        assert rpc.rpc_sync("w1", peers.call, ("w0", "same", 5)) == 5
        with pytest.raises(rpc.PeerError, match="lost w2"):
            rpc.shutdown()
        rpc.shutdown()
        with pytest.raises(RuntimeError, match="shut down"):
            rpc.rpc_sync("w1", peers.echo)
        assert others[1].wait(60) == 1


@on_each_backend
def test_a_shutdown_that_times_out_names_who_is_missing(backend):
    with peers.job(backend, peer_timeout=0) as others:
        rpc.rpc_sync("w2", peers.echo)
        others[2].send_signal(signal.SIGSTOP)
        with pytest.raises(TimeoutError, match=r"0.5 s waiting for .*w2 \(rank 2\)"):
            rpc.shutdown(timeout=0.5)
        assert not rpc.is_initialized()


@on_each_backend
def test_a_future_that_nobody_waits_for_holds_up_no_shutdown(backend):
    with peers.job(backend, 2) as others:
        rpc.rpc_sync("w1", peers.echo)
        with pytest.raises(TimeoutError):
            rpc.rpc_sync("w1", peers.time_left_after, ("never",), timeout=0.3)
        rpc.shutdown(timeout=30)
        assert others[1].wait(60) == 0


@on_each_backend
def test_a_signal_handler_can_finish_the_shutdown_that_it_interrupts(backend, command):
    code = """
        import os, signal, sys, time
        from holdall import rpc
        rpc.init_rpc("w" + os.environ["RANK"], rpc.BackendType[sys.argv[1]])
        if rpc.get_worker_info().id == 1:
            signal.signal(signal.SIGALRM, lambda *_: (rpc.shutdown(timeout=30), print("handled"), sys.exit()))
            signal.setitimer(signal.ITIMER_REAL, 0.2)
        else:
            time.sleep(1.5)
        rpc.shutdown()
    """
    assert launched(command, 2, code, backend.name).stdout == "handled\n"


def test_the_options_hold_on_a_given_group(command):
    code = """
        import time, pytest
        from holdall import distributed, rpc
        if distributed.init_process_group().rank() == 0:
            with pytest.raises(ValueError, match="leave out address"):
                rpc.init_rpc("w0", rpc_agent_options=rpc.RpcBackendOptions(address="127.0.0.1"))
            with pytest.raises(TimeoutError):
                rpc.init_rpc("w0", rpc_agent_options=rpc.RpcBackendOptions(join_timeout=0.2))
        else:
            time.sleep(2)
    """
    launched(command, 2, code)


@on_each_backend
def test_an_abrupt_shutdown_fails_pending_calls(backend):
    with peers.job(backend, 2) as others:
        future = rpc.rpc_async("w1", peers.call, ("w0", "same", 1)).then(lambda _: None)
        future.wait()
        others[1].send_signal(signal.SIGSTOP)
        pending = rpc.rpc_async("w1", peers.echo)
        rpc.shutdown(graceful=False)
        with pytest.raises(RuntimeError, match="shut down during the call"):
            pending.wait()
        others[1].send_signal(signal.SIGCONT)
        assert "lost w0 (rank 0)" in others[1].communicate(timeout=60)[1]


@on_each_backend
def test_a_job_that_cannot_start_says_why(backend):
    method = f"tcp://127.0.0.1:{jobs.free_port()}"
    with pytest.raises(TimeoutError, match="waiting for ranks 1-2 to join"):
        peers.init(backend, method, 0, 3, {"join_timeout": 0.2})
    with (
        peers.started(backend, method, 2, {"name": "w0"}),
        pytest.raises(RuntimeError, match="both have the name"),
    ):
        peers.init(backend, method, 0, 2, {})
    other = peers.BACKENDS[backend is not GRPC]
    with peers.started(other, method, 2, {}), pytest.raises(RuntimeError, match=f"rank 1 uses {other}"):
        peers.init(backend, method, 0, 2, {})


@on_each_backend
def test_a_worker_advertises_the_address_that_it_is_given(backend, monkeypatch):
    method = f"tcp://localhost:{jobs.free_port()}"
    with peers.started(
        backend, method, 2, {"address": "127.0.0.5"}, [0], {"GLOO_SOCKET_IFNAME": ""}
    ) as others:
        monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
        peers.init(backend, method, 1, 2, {})
        assert rpc.rpc_sync("w0", peers.same, (1,)) == 1
        assert all(host.endswith("0500007F") for host, _ in listening(others[0].pid))
        assert backend is not GRPC or listening(others[0].pid)
        rpc.shutdown()


def test_grpc_checks_the_token_and_ignores_proxies(monkeypatch):
    monkeypatch.delenv("HOLDALL_TOKEN", raising=False)
    with pytest.raises(ValueError, match="needs a shared token"):
        rpc.init_rpc("w0", GRPC, None, 0, 1, rpc.GrpcBackendOptions(address="0.0.0.0"))
    method = f"tcp://127.0.0.1:{jobs.free_port()}"
    with peers.started(GRPC, method, 2, {"token": "wrong"}) as strangers:
        with pytest.raises(TimeoutError, match="another token was turned away"):
            peers.init(GRPC, method, 0, 2, {"token": "right", "join_timeout": 4})
        assert "token" in strangers[1].communicate(timeout=60)[1]

    proxy = f"http://127.0.0.1:{jobs.free_port()}"
    variables = {"HOLDALL_TOKEN": "right", "grpc_proxy": proxy, "no_grpc_proxy": "", "no_proxy": ""}
    with peers.started(GRPC, method, 2, {}, env=variables) as others:
        peers.init(GRPC, method, 0, 2, {"token": "right"})
        [(_, port)] = listening(others[1].pid)
        with grpc.insecure_channel(f"127.0.0.1:{int(port, 16)}", [("grpc.enable_http_proxy", 0)]) as channel:
            for token, code in [
                ("", "UNAUTHENTICATED"),
                ("righ", "UNAUTHENTICATED"),
                ("right", "PERMISSION_DENIED"),
            ]:
                link = channel.stream_stream("/holdall.rpc.v1.Workers/Link")
                with pytest.raises(grpc.RpcError) as caught:
                    next(
                        link(iter([b"\xff" * 9]), timeout=30, metadata=[("authorization", f"Bearer {token}")])
                    )
                assert caught.value.code().name == code
        assert rpc.rpc_sync("w1", peers.same, (1,)) == 1
        rpc.shutdown()
        assert others[1].communicate(timeout=60)[1] == ""


def test_grpc_runs_on_tls_and_refuses_a_strangers_certificate(certificates):
    own, stranger = ({"tls_certificate": str(pair[0]), "tls_key": str(pair[1])} for pair in certificates)
    with peers.job(GRPC, 2, tls_name="localhost", **own):
        assert rpc.rpc_sync("w1", peers.same, (1,)) == 1
        rpc.shutdown()
    method = f"tcp://127.0.0.1:{jobs.free_port()}"
    for theirs in (stranger, {}):
        with (
            peers.started(GRPC, method, 2, theirs),
            pytest.raises(rpc.PeerError, match="cannot connect to rank 0"),
        ):
            peers.init(GRPC, method, 0, 2, own)


def test_a_missing_plug_in_stops_nothing_else(tmp_path):
    package = Path(rpc.__file__).parents[1]
    core = next(package.glob("_core*.so"))
    (tmp_path / "holdall").mkdir()
    for path in package.iterdir():
        if "grpc" not in path.name and path != core:
            (tmp_path / "holdall" / path.name).symlink_to(path)
    (tmp_path / "holdall" / core.name).write_bytes(core.read_bytes())
    code = """
        from holdall import rpc
        try:
            rpc.init_rpc("w0", rpc.BackendType.GRPC, rank=0, world_size=1)
        except ValueError as error:
            print(error)
        rpc.init_rpc("w0", rank=0, world_size=1)
        rpc.shutdown()
    """
    result = jobs.run([sys.executable, "-c", textwrap.dedent(code)], {"PYTHONPATH": str(tmp_path)})
    assert result.returncode == 0, result.stderr
    assert "install libgrpc++-dev" in result.stdout
