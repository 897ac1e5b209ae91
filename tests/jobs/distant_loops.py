"""Loops that scale, clip and skip, on tables of any team. The oracle is torch.nn on all members' batches."""

import itertools

import torch
from torch import nn

SHAPES = [(11, 6), (7, 6), (5, 6), (4, 6)]


def by_hand(weights):
    norm = sum(weight.grad.detach().square().sum() for weight in weights).sqrt()
    for weight in weights:
        weight.grad.data.mul_(0.05 / norm)
    return norm


def clamp_and_clip(weights):
    nn.utils.clip_grad_value_(weights, 0.01)
    return nn.utils.clip_grad_norm_(weights, 0.02, norm_type=1)


CHANGES = [
    lambda weights: None,
    lambda weights: nn.utils.clip_grad_norm_(weights, 0.05),
    lambda weights: nn.utils.clip_grad_norm_(weights, 0.01, norm_type=float("inf"), foreach=True),
    clamp_and_clip,
    by_hand,
]


class Model(nn.Module):
    def __init__(self, tables):
        super().__init__()
        self.tables, self.head = tables, nn.Linear(6, 1)
        nn.init.constant_(self.head.weight, 0.3)
        nn.init.constant_(self.head.bias, 0.1)

    def forward(self, ids, poison):
        if isinstance(self.tables, nn.ParameterList):
            pooled = torch.stack([table[its].sum(1) for table, its in zip(self.tables, ids, strict=True)], 1)
        else:
            pooled = self.tables(ids.flatten(), torch.arange(0, ids.numel() + 1, 2)).view(-1, 4, 6)
        # The dense layer's gradient stays finite, so only the tables can tell the others of it.
        pooled.register_hook(lambda grad: grad * poison)
        return (self.head(pooled.tanh().prod(1) + pooled[:, 0]) - 1).square().mean()


def fixed_rows(tables):
    return [tables.full_weight(table) for table in range(len(SHAPES))]


def with_first_ids(tables):
    for table in range(len(SHAPES)):
        tables.load_vectors(table, torch.arange(3), torch.arange(18.0).view(3, 6).sin() / (1 + table))
    return tables


def open_rows(tables):
    return [values[ids.argsort()] for ids, values in map(tables.vectors, range(len(SHAPES)))]


def train(model, members, divisor, change, scales):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer, scaler = torch.optim.SGD(weights, 0.1), torch.amp.GradScaler("cpu", enabled=scales)
    norms = []
    for step in range(5):
        model.zero_grad(set_to_none=step % 2 == 0)
        for member, micro_batch in itertools.product(members, range(1 + step % 2)):
            generator = torch.Generator().manual_seed(100 * step + 10 * member + micro_batch)
            poison = float("inf") if (step, member) == (2, 0) else 1.0
            scaler.scale(model(torch.randint(3, (4, 5, 2), generator=generator), poison) / divisor).backward()
        if step == 2 and not scales:
            continue
        scaler.unscale_(optimizer)
        if step != 2:
            norms.append(change(weights))
        scaler.step(optimizer)
        scaler.update()
    return norms, scaler.get_scale()


def check(make, read, member=0, members=1, wrap=None):
    """`make` gives tables of SHAPES with SGD at 0.1, and `read` their first three rows or more.

    The dense layer is frozen unless it has no replicas, or `wrap` keeps them alike.
    """
    for change, scales in itertools.product(CHANGES, (False, True)):
        tables = make()
        ours, theirs = Model(tables), Model(nn.ParameterList(read(tables)))
        for model in (ours, theirs):
            model.head.requires_grad_(members == 1 or wrap is not None)
        torch.testing.assert_close(
            train(wrap(ours) if wrap else ours, [member], 1, change, scales),
            train(theirs, range(members), members, change, scales),
        )
        torch.testing.assert_close([*read(tables), ours.head.weight], [*theirs.tables, theirs.head.weight])
