"""One job for each back end, in which this process is w0."""

import collections
import contextlib
import gc
import os
import pickle
import threading

import numpy as np
import pytest
import rpc_peers as peers
import torch
from rpc_peers import eventually

from holdall import rpc


@pytest.fixture(scope="module", params=peers.BACKENDS, ids=str, autouse=True)
def job(request):
    with peers.job(request.param, num_worker_threads=2, max_message_bytes=64 << 20) as others:
        yield
        rpc.shutdown()
        for peer in others.values():
            assert peer.wait(60) == 0
            # One test gives a remote call so little time that its owner may never start it.
            assert [line for line in peer.stderr if "so it did not run" not in line] == []


@pytest.mark.parametrize("to", ["w1", 2, rpc.WorkerInfo("w0", 0)])
def test_data_arrives_as_it_was_sent(to):
    data = (
        None,
        True,
        -(2**63),
        2**64 - 1,
        -0.0,
        float("inf"),
        1j,
        "é\0漢",
        b"\0\xff",
        [(), {}],
        {(1, 2): {"a": []}},
    )
    assert repr(rpc.rpc_sync(to, peers.echo, data, {"to": 1})) == repr((data, {"to": 1}))
    subclasses = [np.float32(0.5), np.int8(3), np.bool_(True), bytearray(b"x"), collections.OrderedDict(a=1)]
    assert repr(rpc.rpc_sync(to, "same", [subclasses])) == "[0.5, 3, True, b'x', {'a': 1}]"


def test_arrays_keep_their_type_shape_and_kind():
    base = np.arange(24).reshape(2, 3, 4)
    arrays = [base.astype(kind) for kind in "?bBhHiIlLefdFD"] + [
        base.T,
        base[:, ::2],
        base[:0],
        np.array(7.0),
    ]
    arrays.append(np.random.default_rng(0).random(3_000_000))
    for sent, got in zip(arrays, rpc.rpc_sync("w1", peers.same, (arrays,)), strict=True):
        np.testing.assert_array_equal(got, sent, strict=True)
        assert got.flags.writeable
        assert got.dtype.type is sent.dtype.type
    tensors = [torch.randn(3, 2, requires_grad=True).T, torch.ones(2, dtype=torch.bfloat16), torch.tensor(1)]
    torch.testing.assert_close(rpc.rpc_sync("w0", peers.same, (tensors,)), tensors, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_tensors_keep_their_layout():
    dense = torch.tensor([[0.0, 2, 0, 0], [3, 0, 0, 4]])
    repeated = torch.sparse_coo_tensor([[1, 1]], [1.0, 2], (3,), check_invariants=True)
    for sent in (dense.to_sparse(), dense.to_sparse_csr(), dense.to_sparse_bsc((1, 2)), repeated):
        received = rpc.rpc_sync("w1", peers.same, (sent,))
        assert received.layout == sent.layout
        assert torch.equal(received.to_dense(), sent.to_dense())


def test_a_burst_of_calls_loses_and_mixes_none():
    values = [bytes([number % 256]) * (number % 7 * 3000) for number in range(3000)]
    assert [its.wait() for its in [rpc.rpc_async("w1", peers.same, (value,)) for value in values]] == values


def test_an_error_that_nobody_waits_for_is_logged(caplog):
    with pytest.raises(TypeError):
        rpc.rpc_async("w1", peers.same, (1, 2, 3)).wait()
    rpc.rpc_async("w1", peers.same, ())
    eventually(lambda: "nothing waited for it" in caplog.text)
    assert caplog.text.count("nothing waited for it") == 1
    assert "missing 1 required" in caplog.text


def test_arguments_are_copied_before_the_call_returns():
    values = np.ones(2_000_000)
    future = rpc.rpc_async("w1", peers.same, (values,))
    values[:] = 0
    assert future.wait().all()


def test_only_exposed_functions_run_and_only_on_data():
    for function in (peers.hidden, "hidden", os.system, "os._exit", "builtins.eval"):
        with pytest.raises(RuntimeError, match=r"no function .* is exposed"):
            rpc.rpc_sync("w1", function, ("1",))

    class Payload:
        def __reduce__(self):
            return os._exit, (9,)

    for value in (Payload(), {1}, print, np.array(["a"]), np.array([None]), np.ma.array([1])):
        with pytest.raises(TypeError):
            rpc.rpc_sync("w1", peers.same, ([value],))
    assert rpc.rpc_sync("w1", peers.same, (pickle.dumps(Payload()),)) == pickle.dumps(Payload())
    with pytest.raises(TypeError, match="type set cannot be sent"):
        rpc.rpc_sync("w1", "make_set")


def test_limits_hold_for_arguments_and_results():
    loop, doubling, nested = [], [], 0
    loop.append(loop)
    for _ in range(40):
        doubling = [doubling, doubling]
    for _ in range(64):
        nested = [nested]
    assert rpc.rpc_sync("w1", peers.same, (nested,)) == nested
    too_much = [(loop, "max_nesting"), ([nested], "max_nesting"), (doubling, "max_items"), (2**64, "64 bits")]
    for value, limit in [*too_much, (np.zeros(65 << 20, np.uint8), "max_message_bytes")]:
        with pytest.raises(ValueError, match=limit):
            rpc.rpc_sync("w1", peers.same, (value,))
    with pytest.raises(ValueError, match="max_message_bytes"):
        rpc.rpc_sync("w1", "arange", (10_000_000,))


def test_bad_calls_are_refused_at_once():
    for to in ("w9", 3, -1):
        with pytest.raises(RuntimeError, match="there is no worker"):
            rpc.rpc_async(to, peers.echo)
    for arguments in [
        ("w1", 3),
        (1.0, peers.echo),
        ("w1", peers.echo, "ab"),
        ("w1", lambda: 0),
        ("w1", peers.Counter().add),
    ]:
        with pytest.raises(TypeError):
            rpc.remote(*arguments)
    for timeout in (-2, float("nan")):
        with pytest.raises(ValueError, match="timeout"):
            rpc.rpc_sync("w1", peers.echo, timeout=timeout)
    with pytest.raises(RuntimeError, match="already initialised"):
        rpc.init_rpc("again", rank=0, world_size=1)
    with pytest.raises(RuntimeError, match="cannot be called from one"):
        rpc.rpc_sync("w1", "shut_down")
    assert repr(rpc.get_worker_info()) == "WorkerInfo(id=0, name=w0)"
    assert rpc.get_worker_info("w2").id == 2


def test_remote_errors_keep_their_type_text_and_traceback():
    for arguments in [(peers.fail, ("custom",)), (peers.call, ("w2", "fail", "custom"))]:
        with pytest.raises(peers.CustomError) as caught:
            rpc.rpc_sync("w1", *arguments)
        error = caught.value
        assert (error.remote_type, error.remote_message) == ("rpc_peers.CustomError", "é, 漢字\nsecond line")
        assert "in fail\n" in error.remote_traceback
        assert all(part in str(error) for part in ("é, 漢字\n", "WorkerInfo(id=1, name=w1)", "in fail\n"))
    with pytest.raises(FileNotFoundError, match=r"x\.csv") as caught:
        rpc.rpc_async("w1", peers.fail, ("file",)).wait()
    assert caught.value.errno == 2
    for kind, text in [("fussy", "rpc_peers.FussyError: 1 and 2"), ("exit", "SystemExit: 3")]:
        with pytest.raises(rpc.RemoteError, match=text):
            rpc.rpc_sync("w1", peers.fail, (kind,))
    with pytest.raises(KeyError):
        rpc.remote("w1", peers.fail, ("unknown",)).to_here()


def test_a_timeout_is_its_own_error_and_nothing_is_retried():
    with pytest.raises(TimeoutError, match=r'0.3 s waiting for "rpc_peers.block" on w1 \(rank 1\)') as caught:
        rpc.rpc_sync("w1", peers.block, ("once",), timeout=0.3)
    assert not hasattr(caught.value, "remote_traceback")
    assert rpc.rpc_sync("w1", peers.release, ("once",)) == 1
    # A call that could finish might have its answer in before its timeout is noticed.
    reference = rpc.remote("w1", peers.block, ("unconfirmed",), timeout=1e-6)
    with pytest.raises(TimeoutError):
        reference.to_here()
    assert not reference.confirmed_by_owner()
    rpc.rpc_sync("w1", peers.release, ("unconfirmed",))


def test_the_deadline_is_passed_on():
    assert rpc.rpc_sync("w1", "time_left", timeout=0) is None
    assert 50 < rpc.rpc_sync("w1", "time_left") <= 60
    assert 10 < rpc.rpc_sync("w1", peers.call, ("w2", "time_left"), timeout=20) <= 20
    waiting = rpc.rpc_async("w1", peers.time_left_after, ("later",))
    eventually(lambda: rpc.rpc_sync("w1", peers.complete, ("later",), timeout=20))
    assert waiting.wait() is None
    peers.gates.pop("busy", None)
    busy = [rpc.rpc_async("w0", peers.block, ("busy",)) for _ in range(2)]
    with pytest.raises(TimeoutError):
        rpc.rpc_sync("w0", peers.block, ("too late",), timeout=0.05)
    threading.Event().wait(0.05)
    peers.release("busy")
    rpc.wait_all([*busy, rpc.rpc_async("w0", peers.echo)])
    assert peers.release("too late") == 0


def test_waiting_functions_leave_their_threads_to_others():
    assert rpc.wait_all([rpc.rpc_async("w1", peers.depth, (30,)) for _ in range(4)]) == [30] * 4
    futures = [rpc.rpc_async("w1", peers.relay, ("w2", number)) for number in range(2000)]
    assert rpc.wait_all(futures) == [[number, "w1"] for number in range(2000)]
    assert rpc.remote("w1", peers.relay, ("w2", 5)).to_here() == [5, "w1"]


def test_futures(caplog):
    future = rpc.rpc_async("w1", peers.block, ("future",))
    seen = []
    future.add_done_callback(lambda _: 1 / 0)
    future.add_done_callback(seen.append)
    chained = future.then(lambda done: rpc.rpc_sync("w2", peers.same, (done.value(),)))
    assert not future.done()
    with pytest.raises(RuntimeError, match="no value yet"):
        future.value()
    with pytest.raises(TimeoutError, match="still pending"):
        future.wait(0.01)
    rpc.rpc_sync("w1", peers.release, ("future",))
    assert chained.wait() is True
    assert seen == [future]
    assert "ZeroDivisionError" in caplog.text
    with pytest.raises(ZeroDivisionError):
        future.then(lambda _: 1 / 0).then(lambda failed: failed.wait()).wait()

    own, anything = rpc.Future(), object()
    own.set_result(anything)
    assert own.wait() is anything
    with pytest.raises(RuntimeError, match="done already"):
        own.set_exception(ValueError())


def test_chains_may_be_long_and_keep_their_errors():
    own, error = rpc.Future(), ValueError()
    for first in (own, rpc.rpc_async("w1", peers.block, ("chain",))):
        last = first
        for _ in range(3000):
            last = last.then(lambda done: done.value() + 1)
        own.set_result(1) if first is own else rpc.rpc_sync("w1", peers.release, ("chain",))
        assert last.wait(30) == 3001

    def throw(thrown):
        raise thrown

    with pytest.raises(ValueError, match=r"^$") as caught:
        own.then(lambda _: throw(error)).wait()
    assert caught.value is error
    for attach in (own.then, own.add_done_callback):
        with pytest.raises(KeyboardInterrupt):
            attach(lambda _: throw(KeyboardInterrupt()))


def test_methods_wait_for_their_object_without_a_thread():
    counter = rpc.remote("w1", peers.Counter, kwargs={"gate": "made"})
    calls = [counter.rpc_async().unit() for _ in range(1500)]
    rpc.rpc_sync("w1", peers.release, ("made",))
    assert rpc.wait_all(calls) == [rpc.rpc_sync("w1", peers.Counter.unit)] * 1500


def test_a_value_from_a_future_stays_one_object():
    kept = rpc.remote("w0", peers.forward, ("w1", [1]))
    kept.local_value().append(2)
    assert kept.local_value() == [1, 2]


def test_references_reach_their_value_from_anywhere():
    counter = rpc.remote("w1", peers.Counter, kwargs={"start": 10})
    assert counter.rpc_sync().add(step=2) == 12
    assert counter.rpc_async().add().wait() == 13
    assert rpc.rpc_sync("w2", peers.same, ({"a": counter},))["a"].remote().add().to_here() == 14
    assert (counter.owner(), counter.owner_name(), counter.is_owner()) == (
        rpc.get_worker_info(1),
        "w1",
        False,
    )
    eventually(counter.confirmed_by_owner)
    with pytest.raises(RuntimeError, match="only on the owner"):
        counter.local_value()
    with pytest.raises(TypeError, match="Counter cannot be sent"):
        counter.to_here()
    for name in ("_secret", "count", "__reduce_ex__"):
        with pytest.raises(RuntimeError, match="no exposed method"):
            counter.rpc_sync().__getattr__(name)()

    values = np.ones(3)
    own = rpc.RRef(values)
    assert own.is_owner()
    assert (
        own.local_value() is own.to_here() is rpc.rpc_sync("w1", peers.same, (own,)).local_value() is values
    )
    assert rpc.rpc_sync("w1", peers.add_up, (own,)) == 3
    assert rpc.rpc_sync("w2", "make_rref").to_here() == [5]


def test_a_value_goes_with_its_last_reference():
    def alive():
        return rpc.rpc_sync("w1", peers.hold)

    def fail_beside(reference):
        with contextlib.suppress(KeyError):
            rpc.rpc_async("w1", peers.fail, ("unknown",)).then(lambda done: done.wait()).wait()

    fail_beside(rpc.remote("w1", peers.Counter))
    eventually(lambda: gc.collect() >= 0 and alive() == 0)
    first, second = (rpc.remote("w1", peers.Counter) for _ in range(2))
    rpc.rpc_sync("w2", peers.hold, (second,))
    eventually(lambda: alive() == 2)
    with contextlib.suppress(TimeoutError):
        rpc.rpc_sync("w2", peers.same, (first,), timeout=1e-6)
    del first, second
    eventually(lambda: alive() == 1)
    threading.Event().wait(0.1)
    assert alive() == 1
    rpc.rpc_sync("w2", peers.hold)
    eventually(lambda: alive() == 0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_and_harms_nothing():
    if (child := os.fork()) == 0:
        try:
            rpc.rpc_sync("w1", peers.echo)
        except RuntimeError as error:
            os._exit(int("forked" not in str(error)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert rpc.rpc_sync("w1", peers.same, (1,)) == 1
