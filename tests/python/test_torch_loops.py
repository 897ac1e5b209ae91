"""Fused modules in everyday training loops, against torch.nn with the matching torch.optim optimizer."""

import copy
import dataclasses
import gc
import random
import weakref

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import holdall
import holdall.torch
from holdall import optim

METHODS = {
    "sgd": (optim.SGD(0.1), lambda weights: torch.optim.SGD(weights, 0.1)),
    "adagrad": (optim.Adagrad(0.1, eps=0.01), lambda weights: torch.optim.Adagrad(weights, 0.1, eps=0.01)),
}
SHAPES = [(9, 4), (5, 4)]
FEATURES = [0, 1, 0]


class Model(nn.Module):
    """Three features of bags of two ids. Without `fused`, it uses nothing of Holdall's."""

    def __init__(self, fused=None, pooling="sum", **options):
        super().__init__()
        self.pooling, self.is_fused = pooling, fused is not None
        torch.manual_seed(0)
        weights = [torch.randn(shape) for shape in SHAPES]
        self.head = nn.Linear(4, 1)
        if fused is None:
            self.weights = nn.ParameterList(weights)
            return
        tables = [holdall.Table(*shape) for shape in SHAPES]
        self.tables = holdall.torch.EmbeddingTables(
            tables, fused, pooling=pooling, feature_tables=FEATURES, **options
        )
        for own, weight in zip(self.tables.weights, weights, strict=True):
            own.data.copy_(weight)

    def table_weights(self):
        return list(self.tables.weights if self.is_fused else self.weights)

    def pooled(self, ids):
        """`[examples, features, dim]`, from `[features, examples, 2]`."""
        if not self.is_fused:
            rows = torch.stack(
                [self.weights[table][its] for table, its in zip(FEATURES, ids, strict=True)], 1
            )
            return rows.mean(2) if self.pooling == "mean" else rows.sum(2)
        output = self.tables(ids.flatten(), torch.arange(0, ids.numel() + 1, 2))
        if self.pooling == "none":
            return output.view(*ids.shape, 4).sum(2).transpose(0, 1)
        return output.view(-1, 3, 4)

    def forward(self, ids):
        return (self.head(self.pooled(ids).tanh().prod(1)) - 1).square().mean()


def ids_of(seed):
    return torch.randint(5, (3, 4, 2), generator=torch.Generator().manual_seed(seed))


def assert_same(fused, plain):
    for ours, theirs in zip(
        [*fused.table_weights(), fused.head.weight], [*plain.table_weights(), plain.head.weight], strict=True
    ):
        torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-4)


def zero_in_turn(weights):
    for weight in weights:
        weight.grad = None


def halve_by_assigning(model):
    for weight in model.parameters():
        weight.grad = weight.grad / 2


def clamp_data(model):
    for weight in model.parameters():
        weight.grad.data = weight.grad.data.clamp(-0.01, 0.01)


def add_another_loss(model):
    first = [weight.grad for weight in model.parameters()]
    model.zero_grad()
    model(ids_of(99)).backward()
    for weight, grad in zip(model.parameters(), first, strict=True):
        weight.grad = weight.grad - grad / 2


def freeze_row(model):
    model.table_weights()[0].grad[1] = 0


CHANGES = {
    "nothing": lambda model: None,
    "norm": lambda model: nn.utils.clip_grad_norm_(model.parameters(), 0.05),
    "largest": lambda model: nn.utils.clip_grad_norm_(
        model.parameters(), 0.02, norm_type=float("inf"), foreach=True
    ),
    "value": lambda model: nn.utils.clip_grad_value_(model.parameters(), 0.01),
    "data": lambda model: [weight.grad.data.mul_(0.5) for weight in model.parameters()],
    "assigning": halve_by_assigning,
    "assigning data": clamp_data,
    "loading": lambda model: model.load_state_dict(model.state_dict()),
    "one row": freeze_row,
    "one table": lambda model: zero_in_turn(model.table_weights()[:1]),
    "moving": lambda model: model.cpu(),
}
CLEARINGS = {
    "optimizer": lambda model, optimizer: optimizer.zero_grad(),
    "zeros": lambda model, optimizer: optimizer.zero_grad(set_to_none=False),
    "parent": lambda model, optimizer: model.zero_grad(),
    "by hand": lambda model, optimizer: zero_in_turn(model.parameters()),
}


@dataclasses.dataclass
class Loop:
    method: str
    pooling: str
    scales: bool
    passes: int
    change: str
    clearing: str
    bad_step: int
    bad_factor: float
    uses_closure: bool
    is_in_eval: bool
    is_checkpointed: bool
    attributes: bool
    extra: str
    is_copied: bool

    @classmethod
    def draw(cls, rng):
        def flag():
            return rng.random() < 0.3

        kinds = rng.choice(list(METHODS)), rng.choice(["sum", "mean", "none"]), flag(), rng.randint(1, 3)
        steps = rng.choice(list(CHANGES)), rng.choice(list(CLEARINGS)), rng.randrange(8)
        extra = rng.choice(["", "", "penalty", "tied", "penalty apart"])
        return cls(
            *kinds,
            *steps,
            rng.choice([float("nan"), float("inf")]),
            flag(),
            flag(),
            flag(),
            flag(),
            extra,
            flag(),
        )

    def backward(self, model, scaler, step):
        weight = model.table_weights()[1]
        for micro_batch in range(self.passes):
            ids = ids_of(10 * step + micro_batch)
            if self.attributes:
                torch.autograd.grad(model(ids), model.head.bias)
                model(ids).backward(inputs=[torch.ones(1, requires_grad=True)])
            if self.is_checkpointed:
                one = torch.ones((), requires_grad=True)
                loss = sum(
                    checkpoint(lambda x, its=its: model(its) * x, one, use_reentrant=True)
                    for its in (ids, ids.flip(0))
                )
            else:
                loss = model(ids)
            if self.extra == "penalty":
                loss = loss + 0.01 * weight.square().sum()
            if self.extra == "tied":
                loss = loss + (model.pooled(ids)[:, 0] @ weight.T).logsumexp(1).mean()
            scaler.scale(loss * (self.bad_factor if step == self.bad_step else 1)).backward()
            if self.extra == "penalty apart":
                scaler.scale(0.01 * weight.abs().sum()).backward()

    def run(self, model):
        optimizer = METHODS[self.method][1](model.parameters())
        if self.is_copied:
            model, optimizer = copy.deepcopy((model, optimizer))
        scaler = torch.amp.GradScaler("cpu", enabled=self.scales)
        model.train(not self.is_in_eval)
        for step in range(4):

            def closure(step=step):
                CLEARINGS[self.clearing](model, optimizer)
                self.backward(model, scaler, step)
                scaler.unscale_(optimizer)
                CHANGES[self.change](model)

            if step == self.bad_step and not self.scales:
                closure()
            elif self.uses_closure and not self.scales:
                optimizer.step(closure)
            else:
                closure()
                scaler.step(optimizer)
                scaler.update()
        return model


@pytest.mark.parametrize("seed", range(8))
def test_random_loops_end_with_the_weights_of_torch_nn(seed):
    rng = random.Random(seed)
    for _ in range(25):
        loop = Loop.draw(rng)
        print(loop)
        fused = Model(METHODS[loop.method][0], loop.pooling, accumulate=rng.random() < 0.3)
        assert_same(loop.run(fused), loop.run(Model(pooling=loop.pooling)))


@pytest.mark.parametrize(
    "holder", ["nobody", "the module", "the module first", "a fused torch optimizer", "both", "a plain step"]
)
def test_a_scaler_reaches_the_tables_whoever_holds_them(holder):
    models = Model(METHODS["adagrad"][0]), Model()
    for model in models:
        dense = torch.optim.SGD(model.head.parameters(), 0.1, fused=holder.startswith("a fused"))
        own = model.tables.optimizer if model.is_fused else METHODS["adagrad"][1](model.table_weights())
        optimizers = [own, dense] if holder == "the module first" else [dense, own]
        if model.is_fused and holder in ("nobody", "a fused torch optimizer"):
            optimizers = [dense]
            if holder != "nobody":
                dense.add_param_group({"params": model.table_weights()})
        if model.is_fused and holder == "both":
            dense.add_param_group({"params": model.table_weights()})
        scaler = torch.amp.GradScaler("cpu")
        for step in range(4):
            for optimizer in optimizers:
                optimizer.zero_grad()
            scaler.scale(model(ids_of(step)) * (float("inf") if step == 1 else 1)).backward()
            for optimizer in optimizers if holder == "both" else ():
                scaler.unscale_(optimizer)
            if model.is_fused and holder == "a plain step":
                own.step()
            for optimizer in optimizers[: 1 if model.is_fused and holder == "a plain step" else None]:
                scaler.step(optimizer)
            scaler.update()
    assert_same(*models)


class EverySecond(torch.optim.Optimizer):
    def __init__(self, weights):
        super().__init__(weights, {})
        self.base, self.calls = torch.optim.SGD(self.param_groups, 0.1), 0

    def step(self):
        self.calls += 1
        if self.calls % 2 == 0:
            self.base.step()
            self.base.zero_grad()


class Clipping(torch.optim.SGD):
    def step(self):
        norm = nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 0.01)
        self.calls = getattr(self, "calls", 0) + 1
        if norm > 0 and self.calls != 2:
            self.go_on()

    def go_on(self):
        super().step()


@pytest.mark.parametrize("way", ["kept gradients", "hook", "wrapper", "subclass", "compiled"])
def test_what_happens_around_the_step_reaches_the_tables(way):
    models, logs = (Model(optim.SGD(0.1)), Model()), ([], [])
    for model, log in zip(models, logs, strict=True):
        weights = list(model.parameters())
        kind = Clipping if way == "subclass" else torch.optim.SGD
        optimizer = EverySecond(weights) if way == "wrapper" else kind(weights, 0.1)

        def clip(*_, weights=weights):
            nn.utils.clip_grad_norm_(weights, 0.01)

        if way == "hook":
            optimizer.other = torch.optim.SGD([nn.Parameter(torch.ones(1))], 1)
            optimizer.register_step_pre_hook(clip)
        for step in range(3):
            model(ids_of(step)).backward()
            if way == "kept gradients":
                add_another_loss(model)
            if way == "compiled":
                torch.compile(clip, backend="eager")()
            log.append(model.table_weights()[0].grad.detach())
            optimizer.step()
            if way != "wrapper":
                optimizer.zero_grad()
    assert_same(*models)
    assert models[0].tables.optimizer_state.step == {"wrapper": 1, "subclass": 2}.get(way, 3)
    torch.testing.assert_close(*([grad.clone() for grad in log] for log in logs))


def test_an_optimizer_that_was_replaced_does_not_keep_the_tables_waiting():
    fused, plain = Model(optim.SGD(0.1)), Model()
    replaced = torch.optim.SGD(fused.parameters(), 0.1)
    for model, weights in ((fused, fused.head.parameters()), (plain, plain.parameters())):
        optimizer = torch.optim.SGD(weights, 0.1)
        model(ids_of(0)).backward()
        optimizer.step()
    assert_same(fused, plain)
    replaced.zero_grad()
    fused(ids_of(1)).backward()
    assert_same(fused, plain)


def test_a_module_with_a_waiting_gradient_is_freed():
    module = holdall.torch.Embedding(5, 2, optimizer=optim.SGD(0.1), accumulate=True)
    module(torch.tensor([1])).sum().backward()
    weight = weakref.ref(module.weight)
    del module
    gc.collect()
    assert weight() is None


def test_clipping_takes_no_memory_of_a_tables_size():
    module = holdall.torch.Embedding(100_000, 8, optimizer=optim.SGD(0.1))
    optimizer, scaler = torch.optim.Adam(module.parameters()), torch.amp.GradScaler("cpu")
    with torch.profiler.profile(profile_memory=True) as profile:
        scaler.scale(module(torch.tensor([1, 1, 7])).sum()).backward()
        scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(module.parameters(), 1)
        nn.utils.clip_grad_value_(module.parameters(), 1)
        scaler.step(optimizer)
    assert norm.item() == pytest.approx((8 * (4 + 1)) ** 0.5)
    assert max(event.cpu_memory_usage for event in profile.events()) < 10_000
    assert (module.weight.grad, len(optimizer.state)) == (None, 0)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_pass_for_other_tensors_trains_nothing(is_compiled):
    fused, plain = Model(optim.SGD(0.1)), Model()
    call = torch.compile(fused, backend="aot_eager") if is_compiled else fused
    torch.autograd.grad(call(ids_of(0)), fused.head.weight)
    call(ids_of(0)).backward(inputs=[fused.head.weight])
    assert_same(fused, plain)
    call(ids_of(0)).backward(inputs=[fused.head.weight, fused.table_weights()[1]])
    plain(ids_of(0)).backward(inputs=[plain.weights[1]])
    torch.optim.SGD(plain.weights, 0.1).step()
    assert_same(fused, plain)


def test_autograd_grad_returns_a_fused_weights_gradient():
    models = Model(optim.SGD(0.1)), Model()
    torch.testing.assert_close(
        *(torch.autograd.grad(its(ids_of(0)), its.table_weights()[::-1]) for its in models)
    )
    assert_same(*models)


def test_what_cannot_work_is_refused_before_any_row_changes():
    first, second = (holdall.torch.Embedding(5, 2, optimizer=optim.SGD(0.1)) for _ in range(2))
    before, ids = first.weight.detach().clone(), torch.tensor([1])
    with first.weight.register_hook(lambda grad: grad * 2), pytest.raises(NotImplementedError, match="hook"):
        first(ids).sum().backward()
    second.weight = first.weight
    with pytest.raises(NotImplementedError, match="share a weight"):
        (first(ids) + second(ids)).sum().backward()
    assert torch.equal(first.weight, before)

    model = Model(optim.SGD(0.1))
    for make, weights, cause in [
        (torch.optim.SGD, model.table_weights()[:1], "only some"),
        (torch.optim.LBFGS, model.parameters(), "LBFGS"),
    ]:
        with pytest.raises((ValueError, NotImplementedError), match=cause):
            make(weights, 0.1).step(lambda: model(ids_of(0)).backward())
    assert_same(model, Model())


def test_make_fx_is_refused_as_it_would_freeze_the_output():
    with pytest.raises(NotImplementedError, match="make_fx"):
        make_fx(holdall.torch.Embedding(5, 2))(torch.tensor([0]))


def test_a_gradient_that_is_reused_before_the_step_is_copied_or_refused():
    for accumulate in (True, False):
        module = holdall.torch.Embedding(
            5, 2, _weight=torch.zeros(5, 2), optimizer=optim.SGD(1), accumulate=accumulate
        )
        optimizer, grad = torch.optim.SGD(module.parameters(), 1), torch.ones(1, 2)
        module(torch.tensor([1])).backward(grad)
        grad.zero_()
        if accumulate:
            optimizer.step()
        else:
            with pytest.raises(RuntimeError, match="was changed before"):
                optimizer.step()
        assert module.weight.sum() == (-2 if accumulate else 0)
