"""The module with open vocabularies, against a dict of PyTorch parameters."""

import collections
import io
import random

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import holdall.torch
from holdall import Table, optim

ONE = torch.tensor([0, 1])


def make(rows=9, precision="fp32", **options):
    table = Table(rows, 3, init_bound=1, precision=precision)
    return holdall.torch.OpenEmbeddingTables([table], optim.Adagrad(0.5, eps=0.1), **{"seed": 1} | options)


def step(tables, ids):
    output = tables(ids, torch.arange(len(ids) + 1))
    output.square().sum().backward()
    return output.detach()


@pytest.mark.parametrize("id_type", [int, str])
def test_it_trains_as_a_dict_of_parameters_does(id_type):
    rng = random.Random(0)
    values = [id_type(rng.getrandbits(64) - 2**63) for _ in range(70)]

    def as_ids(some):
        return some if id_type is str else torch.tensor(some)

    first_weights = dict(zip(values, step(make(99, id_type=id_type), as_ids(values)), strict=True))
    tables, counts = make(9, id_type=id_type, min_count=2), collections.Counter()

    def start(weights):
        return torch.optim.Adagrad([torch.nn.Parameter(weights.clone())], 0.5, eps=0.1)

    # The one that was used longest ago comes first.
    shared, known = start(torch.zeros(3)), {}
    for number in range(200):
        value = values[number // 4 + rng.randrange(14)]
        counts[value] += 1
        if counts[value] >= 2:
            known[value] = known.pop(value, None) or start(first_weights[value])
        if len(known) > 8:
            del known[next(iter(known))]
        optimizer = known.get(value, shared)
        weights = optimizer.param_groups[0]["params"][0]
        output = tables(as_ids([value]), ONE)[0]
        torch.testing.assert_close(output, weights)
        for its in (output, weights):
            (its - 1).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    ids, vectors = tables.vectors(0)
    assert sorted(map(id_type, ids)) == sorted(known)
    torch.testing.assert_close(vectors, tables.eval()(ids, torch.arange(9)))


def test_prediction_and_bad_batches_admit_nothing():
    tables, ids = make(), torch.tensor([5])
    with torch.no_grad():
        assert not tables(ids, ONE).any()
    tables.eval()(ids, ONE)
    tables.train().requires_grad_(False)(ids, ONE)
    tables.requires_grad_(True)
    for batch in [(ids, ONE * 2), (ids, ONE, torch.ones(2)), (ids.float(), ONE), (["a"], ONE), (ids, [0, 1])]:
        with pytest.raises((TypeError, ValueError)):
            tables(*batch)
    assert tables.size(0) == 0
    with pytest.raises(TypeError, match=r"ids\[1\] must be a valid str"):
        make(id_type=str)(["a", None], ONE * 2)


def test_a_row_is_not_evicted_while_its_gradient_may_come():
    tables = make(3)
    pending = tables(torch.tensor([1]), ONE)
    for value in (2, 3, 4):
        step(tables, torch.tensor([value]))
    assert tables.vectors(0)[0].tolist() == [1, 4]
    pending.sum().backward()
    step(tables, torch.tensor([5]))
    assert tables.vectors(0)[0].tolist() == [5, 4]


@pytest.mark.parametrize("clamps", [False, True])
def test_a_row_is_not_evicted_while_its_gradient_waits_for_the_step(clamps):
    tables = make(2)
    optimizer = torch.optim.SGD(tables.parameters(), 1)
    for value in (1, 2):
        step(tables, torch.tensor([value]))
        if clamps:
            torch.nn.utils.clip_grad_value_(tables.parameters(), 0.1)
    assert tables.vectors(0)[0].tolist() == [1]
    optimizer.step()
    step(tables, torch.tensor([2]))
    assert tables.vectors(0)[0].tolist() == [2]


def waiting():
    tables = make(2)
    step(tables, torch.tensor([1]))
    optimizer = torch.optim.SGD(tables.parameters(), 1)
    step(tables, torch.tensor([1]))
    return tables, optimizer, tables.vectors(0)[1]


@pytest.mark.parametrize(
    "drop",
    [
        lambda anchor: setattr(anchor, "grad", None),
        lambda anchor: setattr(anchor, "grad", torch.zeros_like(anchor)),
        lambda anchor: anchor.grad.view(-1).zero_(),
    ],
)
def test_a_gradient_that_was_dropped_trains_nothing_and_holds_no_row(drop):
    tables, optimizer, before = waiting()
    drop(tables.anchor)
    optimizer.step()
    assert torch.equal(tables.vectors(0)[1], before)
    step(tables, torch.tensor([1]))
    drop(tables.anchor)
    step(tables, torch.tensor([2]))
    assert tables.vectors(0)[0].tolist() == [2]


def test_a_change_that_cannot_reach_the_waiting_gradient_is_refused():
    tables, optimizer, _ = waiting()
    grad = tables.anchor.grad
    for change in (
        lambda: torch.div(grad, 2, out=grad),
        lambda: grad[:1].mul_(2),
        lambda: grad.add_(tables.anchor.data),
        lambda: grad.copy_(torch.zeros(0)),
    ):
        with pytest.raises(NotImplementedError, match="does not allow"):
            change()
    tables.load_state_dict(tables.state_dict())
    with pytest.raises(RuntimeError, match="loaded after the backward pass"):
        optimizer.step()


def test_no_gradient_or_saved_row_goes_to_another_id():
    tables = make(2)
    step(tables, torch.tensor([1]))
    saved, vectors = tables.state_dict(), tables.vectors(0)
    step(tables, torch.tensor([2]))
    pending = tables(torch.tensor([2]), ONE)
    tables.load_state_dict(saved)
    with pytest.raises(RuntimeError, match="loaded after this forward pass"):
        pending.sum().backward()
    torch.testing.assert_close(tables.vectors(0), vectors)
    for reentrant in (False, True):
        scale = torch.ones(1, requires_grad=True)
        output = checkpoint(
            lambda x: (tables(torch.tensor([7]), ONE) * x).sin(), scale, use_reentrant=reentrant
        )
        with pytest.raises(RuntimeError, match="outside the checkpointed function"):
            output.sum().backward()


@pytest.mark.parametrize(("id_type", "precision"), [(int, "fp32"), (str, "bf16")])
def test_a_loaded_state_goes_on_bit_for_bit(id_type, precision):
    def batch(number):
        ids = np.random.default_rng(number).zipf(1.3, 6) + number // 5
        return torch.from_numpy(ids) if id_type is int else ids.astype(str)

    options = {"id_type": id_type, "precision": precision, "min_count": 2, "eviction": "frequency"}
    tables, loaded, file = make(**options), make(seed=2, **options), io.BytesIO()
    for number in range(20):
        step(tables, batch(number))
        step(loaded, batch(100 + number))
    torch.save(tables.state_dict(), file)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for number in range(20, 60):
        assert torch.equal(step(loaded, batch(number)), step(tables, batch(number)))
    with pytest.raises(ValueError, match="was saved as"):
        make(5, **options).load_state_dict(tables.state_dict())
    larger = make(10**6, **options)
    larger.load_state_dict(tables.state_dict())
    assert torch.equal(larger.vectors(0)[1], tables.vectors(0)[1])
    torch.save(larger.state_dict(), file := io.BytesIO())
    assert len(file.getvalue()) < 20_000


def test_vectors_load_by_id():
    tables, vectors = make(4, id_type=str, min_count=5), torch.rand(3, 3)
    tables.load_vectors(0, ["a", "", "é"], vectors)
    assert torch.equal(tables(["é", "a", ""], torch.arange(4)), vectors[[2, 0, 1]])
    with pytest.raises(ValueError, match="no room"):
        tables.load_vectors(0, ["d"], vectors[:1])


def test_numpy_takes_every_64_bit_id():
    vocabularies = holdall.OpenVocabularies(holdall.EmbeddingTables([Table(9, 2)]))
    ids = [0, 2**64 - 1, 2**64 - 2, 2**63, 2**63 - 1, 0]
    assert vocabularies.admit(ids, [0, 6]).tolist() == [1, 2, 3, 4, 5, 1]
    assert vocabularies.find(np.array([2**63, 7], np.uint64), [0, 2]).tolist() == [4, 0]
    with pytest.raises(ValueError, match="64 bits"):
        vocabularies.admit([2**64], [0, 1])
