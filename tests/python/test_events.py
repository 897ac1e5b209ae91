import functools
import multiprocessing
import pickle
import sys
import threading
import time
import types
import weakref

import pytest
import torch

import holdall
from holdall._device import kinds
from scenarios import run_python

PRESENT = [name for name, kind in holdall.device_kinds().items() if kind.count() > 0]
cpu_event = functools.partial(holdall.Event, device_type="cpu")


def delay_on(kind):
    """A stream or None, and a function that queues work there and returns the least milliseconds it takes."""
    if kind == "cpu":
        stream = holdall.Stream()
        return stream, lambda: stream.enqueue(time.sleep, 0.05) or 50

    if not getattr(torch, kind, torch.cuda).is_available() or kind == "opencl":
        tables = holdall.EmbeddingTables([holdall.Table(9, 4)], device=kind)
        return None, lambda: len(tables.forward([1], [0, 1])) * 1e-6

    def multiply():
        square = torch.ones(4096, 4096, device=holdall.get_default_event(kind).device)
        for _ in range(50):
            square @ square
        return 1

    return None, multiply


@pytest.mark.parametrize("kind", PRESENT)
def test_conformance(kind):
    start, end, untimed = (holdall.get_default_event(kind, timed) for timed in (True, True, False))
    assert start.device.partition(":")[0] == start.device_type == kind
    assert start.query()
    start.wait()
    start.synchronize()
    with pytest.raises(ValueError, match="recorded"):
        start.elapsed_time(end)
    with pytest.raises(ValueError, match="both enable_timing and interprocess"):
        holdall.get_default_event(kind, enable_timing=True, interprocess=True)

    stream, delay = delay_on(kind)
    began = time.perf_counter()
    start.record(stream)
    least = delay()
    end.record(stream)
    untimed.record(stream)
    end.synchronize()
    end.synchronize()
    assert end.query()
    assert least <= start.elapsed_time(end) <= 1000 * (time.perf_counter() - began)
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(untimed)


def test_an_event_orders_two_streams_without_holding_the_caller():
    first, second, gate, order = holdall.Stream(), holdall.Stream(), threading.Event(), []
    start, done = cpu_event(True), cpu_event(True, blocking=True)
    with first:
        assert holdall.current_stream() is first
        start.record()
        first.enqueue(gate.wait)
        first.enqueue(order.append, 1)
        done.record()
    second.wait_event(done)
    second.enqueue(order.append, 2)
    try:
        with pytest.raises(TimeoutError):
            second.synchronize(timeout=0.02)
        with pytest.raises(RuntimeError, match="finished"):
            start.elapsed_time(done)
    finally:
        gate.set()
    second.synchronize()
    assert order == [1, 2]
    assert holdall.current_stream() is not first


def test_an_exception_reaches_each_waiter_and_work_is_released():
    stream, event, argument = holdall.Stream(), cpu_event(), set()
    released = weakref.ref(argument)
    stream.enqueue(len, argument)
    stream.enqueue({}.__getitem__, "lost")
    event.record(stream)
    del argument
    for waiter in (event, event, stream):
        with pytest.raises(KeyError, match="lost"):
            waiter.synchronize()
    stream.synchronize()
    assert released() is None


def test_work_ends_before_the_interpreter_and_ctrl_c_ends_a_wait():
    printed = run_python("""
        import os, signal, threading, time, holdall
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        stream, gate = holdall.Stream(), threading.Event()
        stream.enqueue(lambda: (time.sleep(0.1), os.kill(os.getpid(), signal.SIGINT), gate.wait()))
        try:
            stream.synchronize()
        except KeyboardInterrupt:
            print("interrupted")
        gate.set()
        holdall.Stream().enqueue(lambda: (time.sleep(0.1), print("finished")))
    """)
    assert printed == "interrupted\nfinished"


def test_the_end_logs_an_unseen_error_and_does_not_wait_for_daemon_threads():
    printed = run_python("""
        import logging, sys, threading, time, holdall
        logging.basicConfig(stream=sys.stdout)
        broken, busy = holdall.Stream(), holdall.Stream()
        broken.enqueue(lambda: 1 / 0)
        def feed():
            while True:
                busy.enqueue(time.sleep, 0.005)
                busy.synchronize()
        for _ in range(2):
            threading.Thread(target=feed, daemon=True).start()
    """)
    assert printed.count("nobody waited") == printed.count("ZeroDivisionError") == 1


def wait_in_child(event, pipe):
    pipe.send(event.query())
    event.synchronize()
    pipe.send(event.query())


def test_an_interprocess_event_crosses_by_pickle():
    stream, gate, event = holdall.Stream(), threading.Event(), cpu_event(interprocess=True)
    stream.enqueue(gate.wait, 60)
    event.record(stream)
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=wait_in_child, args=(event, theirs))
    child.start()
    theirs.close()
    assert ours.recv() is False
    gate.set()
    assert ours.recv() is True
    child.join()
    with pytest.raises(TypeError, match="interprocess"):
        pickle.dumps(holdall.Event())


class Imitation:
    """Stands in for an event of PyTorch, and notes its calls."""

    def __init__(self, **flags):
        self.flags, self.calls = flags, []

    def record(self, *stream):
        self.calls.append(stream)

    def query(self):
        return True


@pytest.fixture
def fresh_table(monkeypatch):
    monkeypatch.setattr(kinds, "_kinds", holdall.device_kinds())
    kinds._warn_once.cache_clear()


def imitate(monkeypatch, *names):
    def module(count):
        return types.SimpleNamespace(
            Event=Imitation,
            is_available=lambda: count > 0,
            device_count=lambda: count,
            current_stream=lambda device: f"the stream of {device}",
        )

    modules = {name: module(2 if name in names else 0) for name in ("cuda", "xpu", "mps")}
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(**modules))
    monkeypatch.setattr(kinds._core, "count_devices", lambda name: 0)


def test_pytorchs_event_gets_the_flags_and_this_ranks_device(monkeypatch, fresh_table):
    imitate(monkeypatch, "cuda", "mps")
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "7")
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", "3")
    event = holdall.Event(blocking=True, interprocess=True)
    event.record()
    assert (event.device, event.rank, event.local_rank) == ("cuda:1", 7, 3)
    assert event.event.flags == {"enable_timing": False, "blocking": True, "interprocess": True}
    assert event.event.calls == [("the stream of cuda:1",)]
    with pytest.raises(ValueError, match="a stream on cpu:0"):
        event.record(holdall.Stream())

    with pytest.warns(UserWarning, match="mps events cannot have blocking"):
        event = holdall.get_default_event("mps", True, True)
    event.record()
    event.synchronize()
    assert (event.blocking, event.event.flags, event.event.calls) == (False, {"enable_timing": True}, [()])

    imitate(monkeypatch, "cuda", "xpu")
    assert holdall.Event().device_type == "xpu"
    monkeypatch.setenv("TORCH_DEVICE", "cpu")
    assert holdall.Event().device == "cpu:0"


def test_an_absent_device_warns_once_and_a_misspelt_one_is_refused(monkeypatch, fresh_table):
    imitate(monkeypatch)
    with pytest.warns(UserWarning, match="no cuda device") as caught:
        events = [holdall.get_default_event(name, blocking=True) for name in ("cuda", torch.device("cuda:1"))]
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert [(event.device, event.blocking) for event in events] == [("cpu:0", True)] * 2
    with pytest.raises(ValueError, match='did you mean "cuda"'):
        holdall.get_default_event("CUDA")
    with pytest.raises(TypeError, match="enable_timing"):
        holdall.Event("cuda")


def test_a_user_adds_a_kind(fresh_table):
    kind = holdall.DeviceKind("npu", lambda device, **flags: Imitation(**flags), flags=["blocking"])
    holdall.register_device_kind(kind)
    event = holdall.get_default_event("npu", blocking=True)
    assert (event.device, event.event.flags) == ("npu:0", {"blocking": True})
    with pytest.raises(ValueError, match="already"):
        holdall.register_device_kind(kind)


def test_importing_reads_no_rank():
    assert run_python("import holdall; print('imported')", env={"RANK": "first"}) == "imported"


def test_a_default_event_does_not_import_pytorch():
    assert run_python("import sys, holdall; holdall.Event(); print('torch' in sys.modules)") == "False"


def test_the_device_equals_pytorchs():
    for device in (cpu_event().device, holdall.Stream().device):
        for same in ("cpu:0", torch.device("cpu:0"), torch.ones(1).device):
            assert (device == same, same == device, device != same, same != device) == (
                True,
                True,
                False,
                False,
            )
        for other in ("cuda:0", torch.device("cuda:0"), torch.device("meta"), None):
            assert (device == other, device != other) == (False, True)
        assert torch.ones(1, device=device).is_cpu
        assert {"cpu:0": 1}[device] == 1
        assert type(pickle.loads(pickle.dumps(device))) is str


@pytest.mark.parametrize("make", [torch.cpu.Stream, torch.cpu.current_stream, lambda: torch.Stream("cpu")])
def test_pytorchs_cpu_streams_run_in_the_caller(make):
    theirs, ours, gate, done = make(), holdall.Stream(), threading.Event(), []
    start, end = cpu_event(enable_timing=True), cpu_event(enable_timing=True)
    ours.enqueue(lambda: done.append(gate.wait(60)))
    end.record(ours)
    with ours:
        start.record(theirs)
    assert (start.query(), end.query()) == (True, False)
    threading.Timer(0.02, gate.set).start()
    end.wait(theirs)
    assert done == [True]
    assert start.elapsed_time(end) > 0
