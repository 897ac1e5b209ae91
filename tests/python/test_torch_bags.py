import inspect
import random

import pytest
import torch
from torch import nn

from holdall import optim
from holdall.torch import Embedding, EmbeddingBag
from scenarios import assert_close


def pair(ours, theirs, seed, fused, **arguments):
    """Both modules from one seed, and a function that compares a training step."""
    torch.manual_seed(seed)
    module = ours(**arguments, optimizer=optim.SGD(0.5) if fused else None)
    torch.manual_seed(seed)
    twin = theirs(**arguments)
    assert torch.equal(module.weight, twin.weight)

    def compare(output, expected):
        assert_close(output, expected)
        gradient = torch.randn(expected.shape)
        output.backward(gradient)
        expected.backward(gradient)
        if fused:
            assert_close(module.weight, twin.weight - 0.5 * twin.weight.grad.to_dense())
        else:
            assert module.weight.grad.layout == twin.weight.grad.layout
            assert_close(module.weight.grad, twin.weight.grad)
            assert_close(module.weight, twin.weight)

    return module, twin, compare


def common_arguments(pick):
    return {
        "num_embeddings": pick([2, 9, 500]),
        "embedding_dim": pick([1, 6, 32]),
        "padding_idx": pick([None, None, 0, -1]),
        "max_norm": pick([None, None, 1.5]),
        "norm_type": pick([1.0, 2.0]),
    }


@pytest.mark.parametrize("seed", range(80))
def test_embedding_bag_agrees_with_its_namesake(seed):
    pick = random.Random(seed).choice
    mode, last = pick(["sum", "sum", "mean", "max"]), pick([False, True])
    arguments = common_arguments(pick) | {"sparse": mode != "max" and pick([False, True])}
    module, twin, compare = pair(
        EmbeddingBag, nn.EmbeddingBag, seed, seed % 2, mode=mode, include_last_offset=last, **arguments
    )
    dtype = pick([torch.int32, torch.int64])
    offsets = torch.cat([torch.tensor([0]), torch.randint(6, (20,)).cumsum(0)]).to(dtype)
    shape, offsets = pick([((7, 3), None), ((int(offsets[-1]),), offsets if last else offsets[:-1])])
    ids = torch.randint(twin.num_embeddings, shape, dtype=dtype)
    weights = [torch.linspace(-1, 1, ids.numel()).view(shape).requires_grad_() for _ in range(2)]
    if mode != "sum" or pick([False, True]):
        weights = [None, None]
    if offsets is None:
        # Older PyTorch would drop the last bag.
        twin.include_last_offset = False
    compare(module(ids, offsets, weights[0]), twin(ids, offsets, weights[1]))
    if weights[0] is not None:
        assert_close(weights[0].grad, weights[1].grad)


@pytest.mark.parametrize("seed", range(40))
def test_embedding_agrees_with_its_namesake(seed):
    pick = random.Random(seed).choice
    arguments = common_arguments(pick) | pick([{}, {"sparse": True}, {"scale_grad_by_freq": True}])
    module, twin, compare = pair(Embedding, nn.Embedding, seed, seed % 2, **arguments)
    with torch.no_grad():
        module.weight[0] = twin.weight[0] = 0.01
    ids = torch.randint(twin.num_embeddings, pick([(), (0,), (30,), (4, 3, 5)]))
    compare(module(ids), twin(ids))


def test_a_bags_gradient_is_scaled_by_frequency_as_an_embeddings_is():
    bags = EmbeddingBag(4, 2, mode="mean", scale_grad_by_freq=True)
    rows = nn.Embedding.from_pretrained(bags.weight.detach(), freeze=False, scale_grad_by_freq=True)
    ids, gradient = torch.tensor([[3, 1, 1], [1, 0, 3]]), torch.randn(2, 2)
    bags(ids).backward(gradient)
    rows(ids).mean(1).backward(gradient)
    assert_close(bags.weight.grad, rows.weight.grad)


@pytest.mark.parametrize(("ours", "theirs"), [(Embedding, nn.Embedding), (EmbeddingBag, nn.EmbeddingBag)])
def test_arguments_state_and_pretrained_weights_are_the_namesakes(ours, theirs):
    def defaults(cls):
        return [(name, item.default) for name, item in inspect.signature(cls).parameters.items()]

    assert defaults(ours) == [*defaults(theirs), ("optimizer", None), ("accumulate", False)]
    ours(3, 2).load_state_dict(theirs(3, 2).state_dict())
    ids, values = torch.tensor([[1, 2]]), torch.arange(6.0).view(2, 3).T.half()
    frozen = ours.from_pretrained(values)
    assert torch.equal(frozen(ids), theirs.from_pretrained(values)(ids))
    assert (frozen(ids).dtype, frozen(ids).requires_grad) == (torch.float16, False)
    fused = ours.from_pretrained(values, freeze=False, optimizer=optim.RowwiseAdagrad())
    assert list(fused.state_dict()) == ["weight", "optimizer_state.sum", "optimizer_state.step"]
    with pytest.raises(ValueError, match="freeze=False"):
        ours.from_pretrained(values, optimizer=optim.SGD())
    with pytest.raises(TypeError, match="float64"):
        ours(3, 2, dtype=torch.float64)


@pytest.mark.parametrize("cls", [Embedding, EmbeddingBag])
def test_not_even_weight_decay_moves_the_padding_row(cls):
    module = cls(3, 2, padding_idx=1, _weight=torch.ones(3, 2), optimizer=optim.SGD(0.5, weight_decay=1))
    module(torch.tensor([[1, 2]])).sum().backward()
    assert module.weight[:, 0].tolist() == [1, 1, 0]


def test_changed_attributes_and_computed_weights_are_followed():
    module, ids = EmbeddingBag(3, 2), torch.tensor([[1, 4]])
    module.weight = nn.Parameter(torch.ones(5, 3))
    module.mode, module.sparse = "sum", True
    module(ids).sum().backward()
    assert (module(ids).tolist(), module.weight.grad.is_sparse) == ([[2, 2, 2]], True)

    module, twin = Embedding(5, 3), nn.Embedding(5, 3)
    twin.load_state_dict(module.state_dict())
    for each in (module, twin):
        nn.utils.parametrizations.weight_norm(each)
        (each(ids).sin().sum() + each(ids - 1).sum()).backward()
    for ours, theirs in zip(module.parameters(), twin.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad)
    with pytest.raises(TypeError, match="computed weights"):
        nn.utils.parametrizations.weight_norm(Embedding(5, 3, optimizer=optim.SGD()))(ids)


@pytest.mark.parametrize("arguments", [{}, {"mode": "max"}, {"padding_idx": 0}, {"max_norm": 1.0}])
@pytest.mark.parametrize(
    ("ids", "offsets"), [([1, 3], [0]), ([1, -1], [0]), ([1, 2], [1]), ([1, 2], [0, 3]), ([1, 2], [0, 2, 1])]
)
def test_bad_ids_and_offsets_are_refused(arguments, ids, offsets):
    with pytest.raises(IndexError):
        EmbeddingBag(3, 2, **arguments)(torch.tensor(ids), torch.tensor(offsets))


def test_another_view_of_the_same_memory_is_noticed():
    module, ids = Embedding.from_pretrained(torch.arange(9.0).view(3, 3)), torch.tensor([2])
    module(ids)
    whole = module.weight.data
    module.weight.data = whole[:2]
    with pytest.raises(IndexError):
        module(ids)
    module.weight.data = whole
    module(ids)
    module.weight.data = whole.T
    with pytest.raises(ValueError, match="contiguous"):
        module(ids)


def test_second_derivatives_are_refused():
    module = Embedding(3, 2)
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.grad(module(torch.tensor([1])).square().sum(), module.weight, create_graph=True)


def test_skip_init_leaves_a_fresh_optimizer():
    torch.use_deterministic_algorithms(True)  # It fills uninitialised memory with NaN.
    try:
        module = nn.utils.skip_init(Embedding, 3, 2, optimizer=optim.Adagrad())
    finally:
        torch.use_deterministic_algorithms(False)
    assert not any(tensor.any() for tensor in module.optimizer_state.buffers())
