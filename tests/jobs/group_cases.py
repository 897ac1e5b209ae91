"""What every back end must do, on four ranks. NumPy gives the expected values."""

import datetime
import functools
import gc
import time

import numpy as np
import pytest

import holdall.distributed as dist
from holdall.distributed import P2POp, ReduceOp

CASES = []
# Within one frame, at its edge, and beyond the point where collectives change their method.
SIZES = (0, 1, 7, 8192, 8193, 65_536, 65_537, 300_001)


def case(function):
    CASES.append(function)
    return function


def values(rank, size, dtype=np.float32):
    return np.random.default_rng([rank, size]).integers(-3, 4, size).astype(dtype)


def neighbours(world):
    return (world.rank() - 1) % world.size(), (world.rank() + 1) % world.size()


@case
def messages_of_every_size_go_round_a_ring(world):
    before, after = neighbours(world)
    for size in SIZES:
        received = np.empty(size, np.float32)
        work = dist.irecv(received, before, world)
        dist.send(values(world.rank(), size), after, world)
        assert work.wait() is True
        assert work.source_rank() == before
        np.testing.assert_array_equal(received, values(before, size))


@case
def tags_pair_messages_and_each_keeps_its_order(world):
    before, after = neighbours(world)
    sent = [
        (tag, np.full(size, number))
        for number, (tag, size) in enumerate([(1, 40_000), (2**31 - 1, 3), (1, 3), (0, 3)])
    ]
    works = [dist.isend(array, after, world, tag) for tag, array in sent]
    for tag, array in sorted(sent, key=lambda item: item[0]):
        received = np.empty_like(array)
        dist.recv(received, before, world, tag)
        np.testing.assert_array_equal(received, array)
    assert all(work.wait() for work in works)
    with pytest.raises(ValueError, match="tag must not be negative"):
        dist.isend(np.zeros(1), after, world, -1)


@case
def a_receive_from_any_rank_names_the_sender(world):
    if world.rank() != 0:
        return dist.send(np.full(40_000, world.rank()), 0, world, 5)
    senders = []
    for _ in range(1, world.size()):
        received = np.empty(40_000, np.int64)
        senders.append(dist.recv(received, group=world, tag=5))
        assert (received == senders[-1]).all()
    assert sorted(senders) == list(range(1, world.size()))


@case
def only_isend_reaches_the_rank_itself(world):
    with pytest.raises(ValueError, match="to itself"):
        dist.send(np.zeros(1), world.rank(), world)
    received = np.empty(40_000)
    dist.isend(np.arange(40_000.0), world.rank(), world).wait()
    assert dist.recv(received, world.rank(), world) == world.rank()
    np.testing.assert_array_equal(received, np.arange(40_000.0))


@case
def a_wrong_size_or_dtype_is_an_error_and_later_messages_stay_aligned(world):
    before, after = neighbours(world)
    for size, expected, dtype in [
        (3, 5, "float32"),
        (5, 3, "float32"),
        (4, 4, "int32"),
        (70_000, 80_000, "float32"),
        (70_000, 3, "float32"),
    ]:
        received = np.full(expected, 7, dtype)
        work = dist.irecv(received, before, world)
        dist.barrier(world)
        sending = dist.isend(np.ones(size, np.float32), after, world)
        with pytest.raises(
            ValueError,
            match=f"rank {before} sent {size} float32 .* rank {world.rank()} expects {expected} {dtype}",
        ):
            work.wait()
        assert (received == 7).all()
        if size > 65_536:
            with pytest.raises(ValueError, match=f"rank {after} expects"):
                sending.wait()
        dist.send(np.array([size]), after, world)
        dist.recv(following := np.empty(1, np.int64), before, world)
        assert following[0] == size


@case
def ranks_that_all_send_first_do_not_deadlock(world):
    before, after = neighbours(world)
    for size in (10, 2_000_000):
        dist.send(values(world.rank(), size), after, world)
        dist.recv(received := np.empty(size, np.float32), before, world)
        np.testing.assert_array_equal(received, values(before, size))


@case
def many_early_messages_arrive_in_order(world):
    before, after = neighbours(world)
    for number in range(300):
        dist.send(np.full(1000, number), after, world)
    for number in range(300):
        dist.recv(received := np.empty(1000, np.int64), before, world)
        assert (received == number).all()


@case
def an_expired_wait_leaves_the_request_usable(world):
    before, after = neighbours(world)
    received = np.zeros((2, 3), np.float32)
    work = dist.irecv(received, before, world, 7)
    with pytest.raises(TimeoutError) as caught:
        work.wait(datetime.timedelta(milliseconds=20))
    assert repr(P2POp(dist.irecv, received, before, world, 7)) in str(caught.value)
    assert not work.is_completed()
    dist.barrier(world)
    dist.send(np.ones((2, 3), np.float32), after, world, 7)
    assert work.wait(30)
    assert (received == 1).all()


@case
def operations_progress_without_a_wait(world):
    before, after = neighbours(world)
    received, total = np.zeros(500_000), np.ones(500_000)
    works = [
        dist.irecv(received, before, world),
        dist.isend(np.ones(500_000), after, world),
        dist.all_reduce(total, group=world, async_op=True),
    ]
    # Not even polling helps them along.
    deadline = time.monotonic() + 30
    while not ((received == 1).all() and (total == world.size()).all()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    while not all(work.is_completed() for work in works):
        assert time.monotonic() < deadline


@case
def a_dropped_handle_keeps_its_array(world):
    before, after = neighbours(world)
    dist.isend(np.full(400_000, 3.0), after, world)
    gc.collect()
    reused = [np.full(400_000, -1.0) for _ in range(4)]
    dist.barrier(world)
    dist.recv(reused[0], before, world)
    assert (reused[0] == 3).all()


@case
def strided_arrays_are_packed_to_be_sent_and_refused_to_be_filled(world):
    before, after = neighbours(world)
    matrix = np.arange(6.0).reshape(2, 3)
    dist.send(matrix.T, after, world)
    with pytest.raises(ValueError, match="not contiguous"):
        dist.recv(np.empty((2, 3)).T, before, world)
    with pytest.raises(ValueError, match="read-only"):
        dist.recv(np.frombuffer(bytes(48)), before, world)
    dist.recv(received := np.empty((3, 2)), before, world)
    np.testing.assert_array_equal(received, matrix.T)


@case
def a_batch_gives_one_handle_for_each_op_in_order(world):
    before, after = neighbours(world)
    first, second = np.empty(70_000, np.float32), np.empty(2, np.float32)
    works = dist.batch_isend_irecv(
        [
            P2POp(dist.isend, values(world.rank(), 70_000), after, world),
            P2POp(dist.irecv, first, before, world),
            P2POp(dist.irecv, second, before, world),
            P2POp(dist.isend, values(world.rank(), 2), after, world),
        ]
    )
    assert [work.wait() for work in works] == [True] * 4
    assert works[1].source_rank() == works[2].source_rank() == before
    np.testing.assert_array_equal(first, values(before, 70_000))
    np.testing.assert_array_equal(second, values(before, 2))
    assert dist.batch_isend_irecv([]) == []
    with pytest.raises(ValueError, match="global rank 99 is not in group 0"):
        P2POp(dist.isend, first, 99, world)
    with pytest.raises(ValueError, match="the peer is 99"):
        P2POp(dist.isend, first, group=world, group_peer=99)


@case
def subgroups_have_their_own_ranks_and_messages(world):
    odd = world.new_group([3, 1])
    everyone = world.new_group()
    assert everyone.group_name == "2"
    array = np.full((2, 3), world.rank(), np.float32)
    if world.rank() % 2 == 0:
        assert odd == dist.GroupMember.NON_GROUP_MEMBER
        assert (dist.get_rank(odd), dist.isend(array, 1, odd), dist.recv(array, 1, odd)) == (-1, None, -1)
        return
    other = 4 - world.rank()
    assert (odd.rank(), odd.size(), dist.get_process_group_ranks(odd)) == (world.rank() // 2, 2, [1, 3])
    assert (dist.get_global_rank(odd, 1), dist.get_group_rank(odd, 3)) == (3, 1)
    send, receive = (
        P2POp(dist.isend, array, other, odd, 7),
        P2POp(dist.irecv, array, group=odd, group_peer=other // 2),
    )
    assert (send.group_peer, receive.peer) == (other // 2, other)
    own, peer = odd.rank(), 1 - odd.rank()
    assert (
        repr(send)
        == f"P2POp(isend pg=1, group_src={own}, group_dst={peer}, shape=[2, 3], dtype=float32, tag=7)"
    )
    assert (
        repr(receive) == f"P2POp(irecv pg=1, group_src={peer}, group_dst={own}, shape=[2, 3], dtype=float32)"
    )
    with pytest.raises(ValueError, match="global rank 0 is not in group 1"):
        P2POp(dist.isend, array, 0, odd)
    with pytest.raises(ValueError, match="needs one group"):
        dist.batch_isend_irecv([send, P2POp(dist.isend, array, other, world)])

    dist.send(np.array([1.0]), other, everyone)
    dist.send(np.array([2.0]), group=odd, group_dst=peer)
    received = np.empty(1)
    assert dist.recv(received, group=odd) == other
    assert received == 2
    dist.recv(received, other, everyone)
    dist.all_reduce(array, group=odd)
    assert (array == 4).all()
    dist.broadcast(received := np.array([world.rank()]), 3, odd)
    assert received == 3


REDUCTIONS = {
    ReduceOp.SUM: np.add,
    ReduceOp.PRODUCT: np.multiply,
    ReduceOp.MIN: np.minimum,
    ReduceOp.MAX: np.maximum,
    ReduceOp.BAND: np.bitwise_and,
    ReduceOp.BOR: np.bitwise_or,
    ReduceOp.BXOR: np.bitwise_xor,
}


@case
def all_reduce_knows_every_reduction_and_dtype(world):
    for dtype in ("?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8"):
        for op, function in REDUCTIONS.items():
            array = values(world.rank(), 1100, dtype)
            if (dtype[0] == "f" and op.name[0] == "B") or (dtype[0] == "c" and op != ReduceOp.SUM):
                with pytest.raises(ValueError, match="not defined for"):
                    dist.all_reduce(array, op, world)
                continue
            dist.all_reduce(array, op, world)
            np.testing.assert_array_equal(
                array, functools.reduce(function, [values(rank, 1100, dtype) for rank in range(world.size())])
            )
    dist.all_reduce(array := np.array([np.nan if world.rank() == 1 else 1.0]), ReduceOp.MAX, world)
    assert np.isnan(array).all()


@case
def sums_are_the_same_on_every_rank_and_every_time(world):
    for size in SIZES:
        parts = [
            np.random.default_rng(rank).normal(size=size).astype(np.float32) for rank in range(world.size())
        ]
        dist.all_reduce(array := parts[world.rank()].copy(), ReduceOp.AVG, world)
        np.testing.assert_allclose(array, np.mean(parts, 0, np.float64), rtol=0, atol=1e-6)
        dist.all_reduce(again := parts[world.rank()].copy(), ReduceOp.AVG, world)
        dist.broadcast(again, 0, world)
        np.testing.assert_array_equal(array, again)


@case
def narrow_types_wrap_around_and_halves_are_rounded_once(world):
    for dtype in (np.int8, np.uint8, np.int16, np.uint16, np.uint64):
        largest = np.full(300, np.iinfo(dtype).max, dtype)
        dist.all_reduce(array := largest.copy(), group=world)
        np.testing.assert_array_equal(array, largest * dtype(world.size()))
    dist.all_reduce(array := np.full(3, 60_000, np.float16), ReduceOp.AVG, world)
    assert (array == 60_000).all()
    dist.all_reduce(array := np.array([2048 if world.rank() == 0 else 0.75], np.float16), group=world)
    assert array == 2050


@case
def reduce_gather_and_scatter_have_a_root(world):
    ranks, own = range(world.size()), world.rank()
    for size in SIZES:
        parts = [values(rank, size) for rank in ranks]
        for op, expected in [(ReduceOp.AVG, np.mean(parts, 0)), (ReduceOp.MAX, np.max(parts, 0))]:
            dist.reduce(array := parts[own].copy(), 1, op, world)
            np.testing.assert_array_equal(array, expected if own == 1 else parts[own])
        gathered = [np.empty(size, np.float32) for _ in ranks] if own == 2 else None
        dist.gather(parts[own], gathered, 2, world)
        np.testing.assert_array_equal(gathered or parts, parts)
        dist.scatter(array, parts if own == 0 else None, group=world)
        np.testing.assert_array_equal(array, parts[own])
    with pytest.raises(ValueError, match="empty on every rank but the root"):
        dist.gather(np.ones(1), [np.ones(1) for _ in ranks], 2, world)
    with pytest.raises(ValueError, match="must hold 1 values, not 2"):
        dist.scatter(np.ones(1), [np.ones(2)] * world.size() if own == 0 else None, 0, world)


@case
def coalesced_calls_take_arrays_of_several_sizes(world):
    ranks = range(world.size())
    dist.all_reduce_coalesced(arrays := [values(world.rank(), size) for size in SIZES], group=world)
    gathered = [[np.empty(size, np.float32) for size in SIZES] for _ in ranks]
    dist.all_gather_coalesced(gathered, [values(world.rank(), size) for size in SIZES], world)
    for index, size in enumerate(SIZES):
        expected = [values(rank, size) for rank in ranks]
        np.testing.assert_array_equal(arrays[index], sum(expected))
        np.testing.assert_array_equal([its[index] for its in gathered], expected)
    with pytest.raises(ValueError, match=r"disagree.*counts=\[3, 2\]"):
        dist.all_reduce_coalesced(
            [np.ones(n) for n in ((3, 2) if world.rank() == 1 else (2, 3))], group=world
        )


@case
def objects_travel_as_data(world):
    def item(rank):
        return {"rank": rank, "nested": (None, [b"x" * 100_000 * rank, 1.5]), "text": "é" * rank}

    own, all_items = world.rank(), [item(rank) for rank in range(world.size())]
    dist.all_gather_object(found := [None] * world.size(), item(own), world)
    assert found == all_items
    dist.gather_object(item(own), found := [None] * world.size() if own == 3 else None, 3, world)
    assert found == (all_items if own == 3 else None)
    dist.scatter_object_list(found := [None], all_items if own == 1 else None, 1, world)
    assert found == [item(own)]
    dist.broadcast_object_list(found := [item(own), np.arange(own + 1)], 2, world)
    assert (found[0], found[1].tolist()) == (item(2), [0, 1, 2])
    before, after = neighbours(world)
    dist.send_object_list([item(own)], after, world)
    assert dist.recv_object_list(found := [None], group=world) == before
    assert found == [item(before)]
    with pytest.raises(TypeError if own == 1 else ValueError, match="cannot be sent"):
        dist.all_gather_object([None] * world.size(), print if own == 1 else 1, world)
    with pytest.raises(ValueError, match="objects=2"):
        dist.broadcast_object_list([None] * (2 if own == 1 else 1), 0, world)


@case
def a_future_gives_the_outputs_or_the_error(world):
    work = dist.all_reduce(array := np.ones(3), group=world, async_op=True)
    assert work.get_future().then(lambda done: done.value()[0].sum()).wait() == 3 * world.size()
    assert work.get_future().wait()[0] is array
    with pytest.raises(ValueError, match="disagree"):
        dist.all_reduce(np.ones(world.rank() + 1), group=world, async_op=True).get_future().wait()
    dist.monitored_barrier(world, 30)


@case
def groups_run_their_collectives_in_any_order(world):
    first, second = world.new_group(), world.new_group(backend=dist.get_backend(world))
    arrays = {first: np.ones(100_000), second: np.full(100_000, 2.0)}
    if world.rank() == 0:
        works = [dist.all_reduce(arrays[group], group=group, async_op=True) for group in (first, second)]
        assert all(work.wait() for work in works)
    else:
        for group in (second, first):
            dist.all_reduce(arrays[group], group=group)
    assert [array[-1] / world.size() for array in arrays.values()] == [1, 2]
    with pytest.raises(ValueError, match="shares the connections of its job"):
        world.new_group(backend="gloo" if dist.get_backend(world) == "local" else "local")


@case
def broadcast_gather_and_scatter_match_numpy(world):
    ranks = range(world.size())
    for size in SIZES:
        dist.broadcast(array := values(world.rank(), size), 2, world)
        np.testing.assert_array_equal(array, values(2, size))
        dist.all_gather_into_tensor(
            joined := np.empty((world.size(), size), np.float32), values(world.rank(), size), world
        )
        np.testing.assert_array_equal(joined, [values(rank, size) for rank in ranks])
        dist.reduce_scatter_tensor(array, joined * world.rank(), group=world)
        np.testing.assert_array_equal(array, values(world.rank(), size) * sum(ranks))
        dist.all_gather(
            uneven := [np.empty(size * rank, np.float32) for rank in ranks],
            values(0, size * world.rank()),
            world,
        )
        np.testing.assert_array_equal(
            np.concatenate(uneven), np.concatenate([values(0, size * rank) for rank in ranks])
        )
        dist.reduce_scatter(own := np.empty(size * world.rank(), np.float32), uneven, ReduceOp.PRODUCT, world)
        np.testing.assert_array_equal(own, uneven[world.rank()] ** world.size())
    with pytest.raises(ValueError, match="overlap"):
        dist.all_gather([np.empty(1)] * world.size(), np.ones(1), world)


@case
def all_to_all_takes_uneven_parts(world):
    def part(sender, receiver):
        return np.full((sender * 5000 * (receiver % 2) + receiver, 2), 10 * sender + receiver)

    sent = [part(world.rank(), rank) for rank in range(world.size())]
    expected = [part(rank, world.rank()) for rank in range(world.size())]
    dist.all_to_all(received := [np.empty_like(array) for array in expected], sent, world)
    np.testing.assert_array_equal(np.concatenate(received), np.concatenate(expected))
    joined = np.empty_like(np.concatenate(expected))
    dist.all_to_all_single(
        joined, np.concatenate(sent), list(map(len, expected)), list(map(len, sent)), world
    )
    np.testing.assert_array_equal(joined, np.concatenate(expected))
    with pytest.raises(ValueError, match="add up to"):
        dist.all_to_all_single(joined, np.concatenate(sent), [1] * world.size(), list(map(len, sent)), world)


@case
def a_barrier_waits_for_the_last_rank(world):
    if world.rank() == 0:
        dist.recv(np.empty(0), 1, world)
        return dist.barrier(world)
    work = dist.barrier(world, async_op=True)
    if world.rank() == 1:
        time.sleep(0.05)
        assert not work.is_completed()
        dist.send(np.empty(0), 0, world)
    work.wait()


@case
def collectives_that_disagree_fail_on_every_rank(world):
    odd_one = world.rank() == 2
    for size in (4, 300_000):
        array = np.ones(size, np.float32)
        for call, text in [
            (lambda a: dist.all_reduce(a, ReduceOp.MAX if odd_one else ReduceOp.SUM, world), "op=MAX"),
            (lambda a: dist.all_reduce(a.view(np.int32) if odd_one else a, group=world), "dtype=int32"),
            (lambda a: dist.all_reduce(a[1:] if odd_one else a, group=world), f"count={size - 1}"),
            (lambda a: dist.broadcast(a, 1 if odd_one else 0, world), "group_src=1"),
            (lambda a: dist.barrier(world) if odd_one else dist.all_reduce(a, group=world), "barrier"),
            (lambda a: world.new_group([0, 2 if odd_one else 1]), "ranks 0, 2"),
        ]:
            with pytest.raises(ValueError, match=f"disagree in the group's collective number \\d+.*{text}"):
                call(array)
        assert (array == 1).all()
    outputs = [np.empty(2 if odd_one and rank == 0 else 1) for rank in range(world.size())]
    with pytest.raises(ValueError, match="expects"):
        dist.all_to_all(outputs, [np.ones(1)] * world.size(), world)
    dist.all_reduce(array, group=world)
    assert (array == world.size()).all()


@case
def a_collective_that_one_rank_refuses_fails_on_all_and_the_next_is_right(world):
    odd_one, size = world.rank() == 2, world.size()
    for count in (4, 300_000):
        good, whole = np.ones(count, np.int32), np.empty(count * size, np.int32)
        for call, bad, text in [
            (lambda a: dist.all_reduce(a, group=world), np.ones((count, 2)).T, "not contiguous"),
            (
                lambda op, a=good: dist.all_reduce(a, ReduceOp.SUM if op is a else op, world),
                ReduceOp.AVG,
                "AVG",
            ),
            (lambda a, out=whole: dist.all_gather_into_tensor(out, a, world), good[1:], "must hold"),
        ]:
            with pytest.raises(ValueError, match=text):
                call(bad if odd_one else good)
            dist.all_reduce(step := np.array([count]), group=world)
            assert step == count * size


def messages_and_collectives_pass_2_gib(world):
    size = 2**31 + 4099
    marks = np.array([0, 2**30 - 1, 2**30, 2**31 - 1, 2**31, size - 1])
    array = np.zeros(size, np.uint8)
    if world.rank() == 0:
        array[marks] = np.arange(1, 7)
        dist.send(array, 1, world)
    else:
        dist.recv(array, 0, world)
        np.testing.assert_array_equal(array[marks], np.arange(1, 7))
        assert np.count_nonzero(array) == 6
    array[marks] *= np.uint8(world.rank())
    dist.broadcast(array, 1, world)
    np.testing.assert_array_equal(array[marks], np.arange(1, 7))
