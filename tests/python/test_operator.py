import copy
import dataclasses
import gc
import logging
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import holdall
from holdall import EmbeddingTables, Table, optim
from scenarios import Scenario, assert_close


def counting(**options):
    """Row r is (r, 10 r)."""
    tables = EmbeddingTables([Table(3, 2, name="items")], optim.SGD(1.0), **options)
    tables.write_rows("items", 0, [[0, 0], [1, 10], [2, 20]])
    return tables


@pytest.mark.parametrize("seed", range(30))
def test_it_agrees_with_a_plain_lookup_and_pytorchs_adagrad(seed):
    scenario = Scenario(seed)
    scenario.random.shuffle(scenario.features)
    tables = EmbeddingTables(
        [Table(*shape, init_bound=1) for shape in scenario.shapes],
        optim.Adagrad(0.1, eps=0.1),
        pooling=scenario.pooling,
        feature_tables=scenario.features,
    )
    twins = [torch.tensor(tables.weights(t)).double().requires_grad_() for t in range(len(scenario.shapes))]
    optimizer = torch.optim.Adagrad(twins, 0.1, eps=0.1)
    for _ in range(2):
        pooled = scenario.pooling != "none"
        batch = scenario.batch(
            weighted=pooled and scenario.chance(), ranks=2 * (pooled and scenario.chance())
        )
        weights = None if batch.weights is None else batch.weights.double().requires_grad_()
        expected = scenario.look_up(twins, batch, weights)
        output = tables.forward(batch.indices, batch.offsets, batch.weights, batch_sizes=batch.sizes)
        assert_close(torch.tensor(output), expected)
        gradient = scenario.values(*output.shape)
        weights_gradient = tables.backward(gradient.numpy(), weights_grad=weights is not None)
        optimizer.zero_grad()
        expected.backward(gradient.double())
        optimizer.step()
        if weights is not None:
            assert_close(torch.tensor(weights_gradient), weights.grad)
    for table, twin in enumerate(twins):
        assert_close(torch.tensor(tables.weights(table)), twin)
        assert_close(torch.tensor(tables.optimizer_state(table)["sum"]), optimizer.state[twin]["sum"], 2e-4)
    assert tables.step == 2


@pytest.mark.parametrize(
    "indices",
    [
        [1, 2],
        np.array([1, 2], np.uint8),
        np.array([1, 2], np.uint64),
        np.array([1, 2], ">i4"),
        np.array([1, 9, 2], np.int32)[::2],
        np.array([2, 1])[::-1],
        np.frombuffer(b"\0" + np.array([1, 2]).tobytes(), np.int64, offset=1),
        torch.tensor([1, 2]),
        memoryview(np.array([1, 2])),
    ],
)
def test_any_integer_array_gives_the_same_result(indices):
    tables = counting()
    assert tables(indices, [0, 1, 2], np.array([2, 0, 1], np.float64)[::2]).tolist() == [[2, 20], [2, 20]]
    tables.backward(np.asfortranarray([[1, 2], [3, 4]]))
    assert tables.weights(0).tolist() == [[0, 0], [-1, 6], [-1, 16]]


def test_arrays_that_fit_are_not_copied():
    for array in (np.arange(4), np.arange(4, dtype=np.int32), torch.arange(4)):
        assert np.shares_memory(holdall._arrays.as_indices(array, ""), np.asarray(array))
    floats = np.ones((2, 2), np.float32)
    assert np.shares_memory(holdall._arrays.as_floats(floats, ""), floats)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([1.5], [0, 1]), TypeError, "indices must hold integers, not float64"),
        (([True], [0, 1]), TypeError, "not bool"),
        (([[1]], [0, 1]), ValueError, r"indices must have 1 axes, not the shape \(1, 1\)"),
        (([1], [0, 1], [1, 2]), ValueError, r"weights must have the shape \(1,\)"),
        (([1], [0, 1], []), ValueError, r"weights must have the shape \(1,\)"),
        (([1], [0, 1], [1j]), TypeError, "real numbers"),
        (([3], [0, 1]), IndexError, 'id 3 in bag 0 of feature 0 is outside table "items"'),
        ((np.array([2**63], np.uint64), [0, 1]), IndexError, "outside every table"),
        (([1], [0, 2]), IndexError, "offsets"),
        ((np.ma.array([1], mask=[True]), [0, 1]), ValueError, "masked"),
        ((torch.ones(1, dtype=torch.int64, device="meta"), [0, 1]), ValueError, "indices"),
    ],
)
def test_a_bad_batch_is_refused_and_allows_no_backward(arguments, error, message):
    tables = counting()
    tables.forward([1], [0, 1])
    with pytest.raises(error, match=message):
        tables.forward(*arguments)
    with pytest.raises(ValueError, match="forward pass"):
        tables.backward([[1, 1]])


def test_a_transposed_gradient_is_refused():
    tables = counting()
    tables.forward([1, 1, 1], [0, 1, 2, 3])
    with pytest.raises(ValueError, match=r"grad must have the shape \(3, 2\), not \(2, 3\)"):
        tables.backward(np.ones((2, 3)))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Table("users", 4), TypeError, "rows must be int"),
        (lambda: Table(4, 4, precision="int8"), ValueError, "'fp32', 'fp16', 'bf16'"),
        (lambda: EmbeddingTables([(4, 4)]), TypeError, "holdall.Table"),
        (lambda: EmbeddingTables([Table(0, 4, name="a")]), ValueError, 'table "a" has 0 rows'),
        (lambda: EmbeddingTables([Table(1, 4, name="a")] * 2), ValueError, "two tables are named 'a'"),
        (lambda: EmbeddingTables([Table(4, 4)], optim.Adam), TypeError, "optimizer must be like"),
        (lambda: EmbeddingTables([Table(4, 4)], pooling="max"), ValueError, "pooling must be one of"),
        (lambda: EmbeddingTables([Table(4, 4)], feature_tables=["b"]), ValueError, "no table is named 'b'"),
        (lambda: optim.Adam(-1), ValueError, "learning_rate: must be at least 0"),
        (lambda: optim.SGD(momentum=0.9), TypeError, "momentum"),
    ],
)
def test_bad_settings_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_repairs_are_logged_once_and_counted(caplog):
    tables = counting(bounds_check="warn")
    indices = np.array([7, 1])
    with caplog.at_level(logging.WARNING, "holdall"):
        assert tables(indices, [0, 2]).tolist() == tables(indices, [0, 2]).tolist() == [[1, 10]]
    assert [("id 7" in record.message) for record in caplog.records] == [True]
    assert (tables.bounds_violations, indices.tolist()) == (2, [7, 1])


def test_views_are_live_and_outlive_the_operator():
    tables = EmbeddingTables([Table(600_000, 2, precision="fp16")], optim.PartialRowwiseAdam())
    weights, state = tables.weights(0), tables.optimizer_state(0)
    assert {name: array.shape for name, array in state.items()} == {
        "exp_avg": (600_000, 2),
        "exp_avg_sq": (600_000,),
    }
    weights[5] = 3, 4
    output = tables([5], [0, 1])
    del tables
    gc.collect()
    assert weights[5].tolist() == output[0].tolist() == [3, 4]


def test_an_output_is_not_reused_while_it_is_held():
    tables = counting()
    outputs = [tables([number % 3], [0, 1])[0] for number in range(20)]
    assert [output[0] for output in outputs] == [number % 3 for number in range(20)]


def test_lookups_accumulation_and_schedules():
    tables, first = counting(), holdall.Lookup()
    tables.forward([1], [0, 1], lookup=first)
    tables.forward([1, 2], [0, 2], [2, 1])
    tables.accumulate([[1, 1]])
    tables.accumulate([[1, 0]], lookup=first)
    assert (tables.step, tables.weights(0)[1].tolist()) == (0, [1, 10])
    tables.learning_rate = 2
    tables.apply_accumulated()
    assert (tables.step, tables.weights(0).tolist()) == (1, [[0, 0], [-5, 6], [0, 18]])
    with pytest.raises(ValueError, match="cannot change from sgd to adam"):
        tables.optimizer = optim.Adam()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda tables: pickle.loads(pickle.dumps(tables))])
def test_a_copy_continues_as_the_original_does(clone):
    original = EmbeddingTables([Table(9, 5, precision="bf16")], optim.Adam(0.1), pooling="mean", seed=3)

    def step(tables):
        tables.backward(tables([1, 2, 2], [0, 2, 3]))

    step(original)
    original.optimizer = dataclasses.replace(original.optimizer, beta1=0.5)
    twin = clone(original)
    step(original)
    assert (original.read_rows(0) != twin.read_rows(0)).any()
    step(twin)
    assert (original.read_rows(0) == twin.read_rows(0)).all()


def test_threads_may_share_an_operator():
    tables = counting()

    def train(_):
        lookup = holdall.Lookup()
        for _ in range(200):
            tables.forward([0] * 50, [0, 50], lookup=lookup)
            tables.backward([[1, 0]], lookup=lookup)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(train, range(4)))
    assert tables.weights(0)[0].tolist() == [-40000, 0]


def test_other_threads_run_during_a_lookup():
    tables = EmbeddingTables([Table(1000, 64)])
    lookup, indices, offsets = holdall._core.Lookup(), np.zeros(10**6, np.int64), np.array([0, 10**6])
    started, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: ran.append(started.wait()))
    interval = sys.getswitchinterval()
    thread.start()
    # With this interval the other thread runs only if this one gives up the GIL.
    sys.setswitchinterval(1000)
    try:
        started.set()
        for _ in range(200):
            if not ran:
                tables._core.forward(lookup, indices, offsets, None, None, 0)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_views_of_the_tables_may_be_passed_back_in():
    tables = counting()
    tables([2, 1], [0, 1, 2])
    tables.backward(tables.weights(0)[1:])
    assert tables.weights(0).tolist() == [[0, 0], [-1, -10], [1, 10]]
    tables.write_rows(0, 1, tables.weights(0)[:2])
    assert tables.weights(0).tolist() == [[0, 0], [0, 0], [-1, -10]]


def test_another_threads_lookup_does_not_redirect_the_update():
    tables = counting()
    tables([1], [0, 1])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(tables, [2], [0, 1]).result()
    tables.backward([[1, 1]])
    assert tables.weights(0).tolist() == [[0, 0], [0, 9], [2, 20]]


def test_nothing_is_dropped_in_silence():
    tables = counting()
    with pytest.raises(AttributeError):
        tables.lr = 1
    tables.accumulate(tables([1], [0, 1]))
    with pytest.raises(ValueError, match="accumulated"):
        copy.deepcopy(tables)
    with pytest.raises(ValueError, match="fp16 cannot hold"):
        EmbeddingTables([Table(1, 1, precision="fp16", init_bound=1e6)])
    with pytest.raises(ValueError, match="far out of range"):
        Table(2**70, 1)


def test_finding_a_table_by_name_does_not_visit_the_others():
    visits = []

    class Watched(Table):
        def __getattribute__(self, name):
            visits.append(name)
            return super().__getattribute__(name)

    names = [f"t{number}" for number in range(200)]
    tables = EmbeddingTables([Watched(rows + 1, 4, name=name) for rows, name in enumerate(names)])
    others = EmbeddingTables([Table(rows + 1, 4, name=name) for rows, name in enumerate(reversed(names))])
    visits.clear()
    for number, name in enumerate(names):
        assert (len(tables.weights(name)), len(others.weights(name))) == (number + 1, 200 - number)
    assert len(visits) < 20 * len(names)
    with pytest.raises(ValueError, match=r"no table is named 'u'; the names are \['t0', 't1'"):
        tables.weights("u")


class Pinned:
    """As a tensor after `pin_memory()`, which needs a GPU."""

    def __init__(self, values):
        self.values = np.array(values)

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return 3, 0


def test_pinned_memory_counts_as_the_hosts():
    tables = EmbeddingTables([Table(5, 2)])
    np.testing.assert_array_equal(tables.forward(Pinned([3]), Pinned([0, 1])), tables.read_rows(0)[3:4])
