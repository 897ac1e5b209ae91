"""The split operator's optimizers that count each row's updates."""

import copy
import random

import fbgemm_gpu.split_table_batched_embeddings_ops_training as theirs
import pytest
import torch
from torch.testing import assert_close

import holdall.compat.fbgemm_gpu.split_table_batched_embeddings_ops_training as ours
from test_fbgemm_training_extras import made, step


def counting(ops, seed):
    rng = random.Random(seed)
    mode = rng.choice(["COUNTER", "COUNTER", "COWCLIP"])
    shared = ops.CounterWeightDecayMode(rng.randrange(4 if mode == "COUNTER" else 3)), rng.choice([-1, 0, 3])
    if mode == "COWCLIP":
        options = {"cowclip_regularization": ops.CowClipDefinition(*shared, 0.7, rng.choice([0, 2.0]))}
    else:
        definition = ops.CounterBasedRegularizationDefinition(
            *shared,
            adjustment_iter=rng.choice([-1, 4]),
            adjustment_ub=0.7,
            learning_rate_mode=ops.LearningRateMode(rng.randrange(-1, 3)),
            tail_id_threshold=ops.TailIdThreshold(*rng.choice([(0, False), (1.5, False), (0.3, True)])),
        )
        options = {"counter_based_regularization": definition}
    options |= {"weight_decay_mode": ops.WeightDecayMode[mode], "gradient_clipping": rng.random() < 0.3}
    operator = made(ops, "EXACT_ROWWISE_ADAGRAD", weight_decay=0.05, **options)
    operator.max_counter.fill_(5)
    return operator


def batch(number):
    ids = torch.randint(3, (4,), generator=torch.Generator().manual_seed(number))
    return ids, torch.tensor([0, 1, 2, 2, 4])


@pytest.mark.parametrize("first_seed", range(0, 120, 30))
def test_counter_based_decay_and_cowclip_give_fbgemms_numbers(first_seed):
    for seed in range(first_seed, first_seed + 30):
        operator, real = counting(ours, seed), counting(theirs, seed)
        for number in range(9):
            assert_close(step(operator, *batch(number)), step(real, *batch(number)), atol=1e-5, rtol=1e-4)
        for state, real_state in zip(operator.get_optimizer_state(), real.get_optimizer_state(), strict=True):
            assert list(state) == list(real_state)
            assert_close(state, real_state, atol=1e-5, rtol=1e-4)
        assert operator.state_dict().keys() == real.state_dict().keys()


@pytest.mark.parametrize("seed", range(8))
def test_a_state_dict_is_enough_to_resume(seed):
    first, second = counting(ours, seed), counting(ours, seed)
    for number in range(5):
        step(first, *batch(number))
    second.load_state_dict(first.state_dict())
    third = copy.deepcopy(first)
    expected = step(first, *batch(5))
    assert_close([step(its, *batch(5)) for its in (second, third)], [expected] * 2, atol=0, rtol=0)


def test_the_largest_count_is_found_anew_from_time_to_time():
    operator = made(
        optimizer="EXACT_ROWWISE_ADAGRAD",
        weight_decay_mode=ours.WeightDecayMode.COUNTER,
        counter_based_regularization=ours.CounterBasedRegularizationDefinition(max_counter_update_freq=3),
    )
    largest = []
    for _ in range(6):
        step(operator)
        largest.append(operator.max_counter.item())
    assert largest == [1, 1, 3, 3, 3, 6]


def test_rowwise_bias_correction_is_an_adam_for_each_row():
    config = ours.UserEnabledConfigDefinition(use_rowwise_bias_correction=True)
    operator = made(optimizer="ADAM", shapes=[(3, 4)], weight_decay=0.1, extra_optimizer_config=config)
    rows = [torch.nn.Parameter(row.clone()) for row in operator.split_embedding_weights()[0]]
    optimizer = torch.optim.AdamW(rows, 0.5, weight_decay=0.1)
    for row in (0, 1, 1, 2, 1, 0):
        step(operator, torch.tensor([row]), torch.tensor([0, 1]))
        optimizer.zero_grad()
        (rows[row] - 3).square().sum().backward()
        optimizer.step()
    assert_close(operator.split_embedding_weights()[0], torch.stack(rows))
    assert operator.get_optimizer_state()[0]["row_counter"].tolist() == [2, 3, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight_decay_mode": ours.WeightDecayMode.COUNTER}, "need each other"),
        ({"cowclip_regularization": ours.CowClipDefinition(counter_halflife=3)}, "need each other"),
        ({"extra_optimizer_config": ours.UserEnabledConfigDefinition(True)}, "needs optimizer=ADAM"),
    ],
)
def test_settings_that_would_have_no_effect_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        made(optimizer="EXACT_ROWWISE_ADAGRAD", **options)
