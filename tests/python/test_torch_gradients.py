"""What autograd can do with the results of a compiled call, against eager."""

import copy
import functools
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad, grad
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_support import compile_by, counting

import supple


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def assert_used_alike(model, use, way="compile"):
    """`use(call, model)` gives the same for the compiled model as for the model, twice."""
    ours, theirs = copy.deepcopy(model), copy.deepcopy(model)
    fast = compile_by(way, ours)
    for seed in range(2):
        torch.manual_seed(seed)
        want = use(theirs, theirs)
        torch.manual_seed(seed)
        with counting() as grown:
            got = use(fast, ours)
        torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)
        assert grown["kernels_launched"] > 0
        assert not grown["fallback_ops"]
        assert not grown["eager_calls"]


def gradients_of(model):
    return [parameter.grad for parameter in model.parameters()]


class Heads(nn.Module):
    """Results on one trunk, of which two are computed from another."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.trunk, self.left, self.right = nn.Linear(3, 4), nn.Linear(4, 2), nn.Linear(4, 2)

    def forward(self, x):
        hidden = self.trunk(x).tanh()
        logits = self.left(hidden)
        loss = logits.logsumexp(-1).mean() + hidden.square().mean()
        return logits, loss, self.right(hidden), (logits - logits.detach()).sqrt()


@pytest.mark.parametrize("used", [[0], [1], [2], [1, 2]], ids=str)
def test_unused_results_give_no_gradient_and_no_nan(used):
    def use(call, model):
        model.zero_grad()
        for rows in (2, 5):
            results = call(torch.randn(rows, rows + 1, 3))
            sum(results[i].sin().sum() for i in used).backward()
        return gradients_of(model)

    assert_used_alike(Heads(), use)


def test_a_result_that_others_come_from_has_its_gradient_and_hooks():
    def use(call, model):
        logits, loss, other, _ = call(torch.randn(5, 3))
        between = grad(loss, [logits, other], retain_graph=True, allow_unused=True)
        logits.register_hook(lambda gradient: gradient.flip(0) * 3)
        logits.retain_grad()
        (loss + logits.sum()).backward()
        return between, logits.grad, gradients_of(model)

    assert_used_alike(Heads(), use)


def test_results_that_share_nothing_take_a_backward_each():
    def use(call, _):
        x, y = leaf(4), leaf(4)
        for result in call(x, y):
            result.sum().backward()
        return x.grad, y.grad

    assert_used_alike(lambda x, y: (x.sin() * x, y.exp() * y), use)


def test_gradients_that_are_equal_have_memory_of_their_own():
    def use(call, _):
        x, weights = torch.randn(5, 4), [leaf(4), leaf(1, 1, 4), leaf(4), leaf(4)]
        for _ in range(2):
            call(x, *weights).sum().backward()
        return [weight.grad for weight in weights]

    assert_used_alike(lambda x, a, b, c, d: x * a + x * b[0, 0] + x * c + d.sgn() * d, use)


def test_one_result_of_an_op_with_two():
    def use(call, _):
        x = leaf(3, 4)
        return [grad(call(x)[i].sum(), x) for i in range(2)]

    assert_used_alike(lambda x: torch.var_mean(x, 1), use)


def test_each_result_needs_gradients_if_eagers_does():
    def function(x, fixed):
        with torch.no_grad():
            frozen = x * 2
        y = x.sin()
        return y, y.detach(), frozen, fixed + 1, y.argmax(), y > 0, x.detach(), x[1:], fixed[1:]

    def use(call, _):
        results = call(leaf(4), torch.randn(4))
        return results, [(result.requires_grad, result.is_leaf) for result in results]

    assert_used_alike(function, use)


def _views_of_a_result(x):
    hidden = x * x
    first = hidden[: x.shape[0] - 1]
    return hidden, first, first.t(), first.sin().sum()


def _pieces(x):
    both = x * x
    left, right = both[:, :1], both[:, 1:]
    return left, right, (left + right).sum()


def _views_of_an_input(x):
    turned = x.t()
    return x, turned, (turned * turned).sum()


def _filled_later(x):
    whole = torch.zeros(4, 6)
    half = whole[:, 3:]
    whole[:, 1:4] = x * x
    return whole, half, (half + x).sum()


def _equal_results(x):
    y = x * 3
    return y, y, x * 3, y.clone(), x.clone(), y.sum()


@pytest.mark.parametrize(
    "function", [_views_of_a_result, _pieces, _views_of_an_input, _filled_later, _equal_results]
)
def test_results_alias_as_eagers_do(function):
    def use(call, _):
        x = leaf(4, 3)
        given = x.clone()
        *tensors, score = call(given)
        between = grad(score, tensors, retain_graph=True, allow_unused=True)
        storages = [tensor.untyped_storage()._cdata for tensor in (given, *tensors)]
        form = [(t is given, t.stride()) for t in tensors], list(map(storages.index, storages))
        if function is not _views_of_an_input:
            tensors[0].mul_(2)
        sum((i + 1) * tensor.sum() for i, tensor in enumerate(tensors)).backward()
        return tensors, between, form, x.grad

    assert_used_alike(function, use)


@pytest.mark.parametrize("written", ["argument", "weight", "result"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x * w,
        lambda x, w: (x + w).sin(),
        lambda x, w: (x + w).sigmoid(),
        lambda x, w: (x.exp() + w).relu() * 2,
        lambda x, w: (x + 1) @ w.t(),
    ],
    ids=["product", "sin", "sigmoid", "relu", "matmul"],
)
def test_a_write_before_the_backward_is_an_error_just_where_eagers_is(function, written):
    def use(call, _):
        x, weight = leaf(3, 3), leaf(3, 3)
        result = call(x, weight)
        with torch.set_grad_enabled(written == "result"):
            {"argument": x, "weight": weight, "result": result}[written].mul_(2)
        try:
            return grad(result.sum(), [x, weight])
        except RuntimeError as error:
            return "modified by an inplace operation" in str(error)

    assert_used_alike(function, use)


def test_a_second_backward_needs_the_graph_retained(way):
    def use(call, _):
        x = leaf(4)
        grad(call(x).sum(), x)
        y = call(x).sum()
        y.backward(retain_graph=True)
        y.backward()
        with pytest.raises(RuntimeError, match="second time"):
            y.backward()
        return x.grad

    assert_used_alike(lambda x: (x @ x.outer(x)).sin(), use, way)


def test_the_graph_keeps_no_memory_past_its_use():
    fast = supple.compile(Heads())
    fast(torch.randn(5, 3))
    gc.disable()
    try:
        for runs_backward in (False, True):
            x = torch.randn(5, 3)
            storage = weakref.ref(x.untyped_storage())
            results = fast(x)
            del x
            if runs_backward:
                sum(result.sum() for result in results).backward()
            else:
                del results
            assert storage() is None
    finally:
        gc.enable()


def critic():
    torch.manual_seed(0)
    convolution = nn.utils.parametrizations.spectral_norm(nn.Conv2d(2, 3, 3))
    return nn.Sequential(
        *(convolution, nn.BatchNorm2d(3), nn.LeakyReLU(0.2, inplace=True)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 4), nn.LayerNorm(4), nn.GELU()),
    )


def test_gradient_penalty():
    def use(call, model):
        model.zero_grad()
        x = leaf(3, 2, 5, 6)
        scores = call(x), call(leaf(4, 2, 6, 5))
        (slope,) = grad(scores[0].sum(), x, create_graph=True)
        (slope.square().mean() + scores[1].mean()).backward()
        return slope, x.grad, gradients_of(model), model.state_dict()

    assert_used_alike(critic(), use)


def test_gradient_penalty_through_a_recurrent_layer():
    def use(call, model):
        x = leaf(4, 2, 3)
        steps, last = call(x)
        (slope,) = grad(steps.sin().sum() + last.sum(), x, create_graph=True)
        return grad(slope.square().sum(), [x, *model.parameters()])

    torch.manual_seed(0)
    assert_used_alike(nn.GRU(3, 4), use)


def test_higher_gradients_between_results():
    def use(call, model):
        x = leaf(5, 3)
        logits, loss, other, _ = call(x)
        first = grad(loss * other.sum(), [logits, x], create_graph=True)
        second = grad(sum(g.square().sum() for g in first), [logits, other, x], create_graph=True)
        third = grad(sum(g.sin().sum() for g in second), [x, *model.parameters()])
        return first, second, third

    assert_used_alike(Heads(), use)


def test_second_gradients_reach_a_result_that_the_backward_reads():
    def use(call, _):
        x = leaf(4)
        y = call(x)
        (slope,) = grad(y.sum(), x, create_graph=True)
        return grad(slope.square().sum(), [x, y])

    assert_used_alike(lambda x: (x * x).tanh(), use)


def test_second_gradients_keep_stops_and_writes():
    def function(x):
        y = x * x
        with torch.no_grad():
            y.clamp_(max=0.5)
        y[1:] += x[:-1].detach() * x[1:]
        return (y * y.data).sin()[x > -1]

    def use(call, _):
        x = leaf(6)
        (slope,) = grad(call(x).sum(), x, create_graph=True)
        return slope, grad(slope.square().sum(), x)

    assert_used_alike(function, use)


@pytest.mark.parametrize(
    "noisy",
    [lambda x: functional.dropout(x, 0.25), lambda x: x * torch.randn_like(x)],
    ids=["dropout", "normal"],
)
def test_second_gradients_use_what_was_drawn(noisy):
    x = torch.full((100,), 2.0, requires_grad=True)
    y = supple.compile(lambda x: noisy(x) * x)(x)
    (slope,) = grad(y.sum(), x, create_graph=True)
    assert y.std() > 1
    torch.testing.assert_close((slope, *grad(slope.sum(), x)), (y, y / 2))


def test_batched_and_sparse_gradients_of_a_result():
    def use(call, _):
        x = leaf(4, 3)
        rows = functional.embedding(torch.tensor([1, 3]), call(x), sparse=True)
        jacobian = torch.autograd.functional.jacobian(call, x, vectorize=True)
        return jacobian, grad(rows.sum(), x)[0].to_dense()

    assert_used_alike(lambda x: x * 3, use)


def test_forward_mode_over_the_backward():
    def use(call, _):
        x = leaf(5, 3)
        logits = call(x)[0]
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(torch.randn(5, 2), torch.randn(5, 2))
            return tuple(forward_ad.unpack_dual(grad(logits, x, dual)[0]))

    assert_used_alike(Heads(), use)


def test_arguments_that_are_one_tensor_or_overlap():
    def function(written, read, a, b):
        return written.add_(1) * read * a * b.sin()

    def use(call, _):
        weight, memory = leaf(2), torch.randn(3)
        results = [
            call(torch.randn(2), torch.randn(2), weight, weight),
            call(memory[:2], memory[1:], weight, weight),
        ]
        return results, memory, grad(sum(results).sum(), weight)

    ours, theirs = (
        (torch.manual_seed(0), use(f, None))[1] for f in (supple.compile(function), function)
    )
    torch.testing.assert_close(ours, theirs)


def test_arguments_that_trade_values():
    def function(x, a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)
        return x * a + x * x * b

    def use(call, _):
        x, a, b = leaf(3), torch.randn(3), torch.randn(3)
        return grad(call(x, a, b).sum(), x), a, b

    assert_used_alike(function, use)


def _asserting(x):
    torch._assert_async(x.sum() > 0)
    return x * 2


def _inverting(x):
    return torch.linalg.inv(x) + torch.linalg.inv(x + 1)


@pytest.mark.filterwarnings("ignore:Supple lacks")
@pytest.mark.parametrize("function", [_asserting, _inverting])
def test_a_check_on_values_is_kept(function):
    fast, x = supple.compile(function), torch.eye(3, requires_grad=True)
    torch.testing.assert_close(*(grad(call(x).sum(), x) for call in (fast, function)))
    with pytest.raises(RuntimeError, match=r"(?i)assert|nonzero|singular"):
        fast(x * 0)


def test_running_statistics_over_two_calls_and_one_backward(way):
    def use(call, model):
        (call(torch.randn(5, 3)).sin().sum() + call(torch.randn(4, 3)).cos().sum()).backward()
        return gradients_of(model), model.state_dict()

    assert_used_alike(nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2)), use, way)


def test_weights_that_are_frozen_and_thawed():
    def use(call, model):
        found = []
        for frozen in (model.trunk, model.left, model.right):
            model.requires_grad_(True).zero_grad()
            frozen.requires_grad_(False)
            call(torch.randn(5, 3))[1].backward()
            found.append(gradients_of(model))
        return found

    assert_used_alike(Heads(), use)


@pytest.mark.parametrize("backward_inside", [False, True])
def test_an_island_in_autocast_keeps_its_precision_in_the_backward(way, backward_inside):
    def function(x, low, exact):
        with torch.autocast("cpu", enabled=False):
            island = x @ exact
        return (x @ low).float() + island

    x, weights = torch.full((4, 3), 1.001), [leaf(3, 2), leaf(3, 2)]
    found = []
    for call, inside in [(compile_by(way, function), backward_inside), (function, False)]:
        with torch.autocast("cpu"):
            y = call(x, *weights)
        with torch.autocast("cpu", enabled=inside):
            found.append(grad(y.sum(), weights))
    assert not torch.allclose(*found[1])
    torch.testing.assert_close(*found)


def _noisy_square(x):
    return (functional.dropout(x * 3, 0.5) * torch.rand_like(x)).square()


@pytest.mark.parametrize("how", ["budget", "inside", "outside", "reentrant"])
def test_a_backward_that_recomputes_keeps_the_draws(way, how):
    inside = functools.partial(checkpoint, _noisy_square, use_reentrant=False)
    call = compile_by(way, (lambda x: inside(x)) if how == "inside" else _noisy_square)
    if how in ("outside", "reentrant"):
        call = functools.partial(checkpoint, call, use_reentrant=how == "reentrant")
    budget = 0.0 if how == "budget" else 1.0
    with torch._functorch.config.patch(activation_memory_budget=budget), counting() as grown:
        for size in (200, 300):
            x = torch.ones(size, requires_grad=True)
            y = call(x)
            assert 0.3 < (y == 0).float().mean() < 0.7
            y.sum().backward()
            torch.testing.assert_close(x.grad, 2 * y)
    is_eager = way == "compile" and how in ("outside", "reentrant")
    assert (grown["kernels_launched"] == 0) == is_eager
    assert not grown["fallback_ops"]


def test_a_call_draws_alike_with_gradients_and_without():
    def function(x):
        noise = torch.empty_like(x).log_normal_() + torch.empty_like(x).geometric_(0.3)
        return functional.dropout(functional.gumbel_softmax(x) * noise)

    fast, x, found = supple.compile(function), leaf(5, 6), []
    for needs_gradients in (False, True):
        torch.manual_seed(1)
        with torch.set_grad_enabled(needs_gradients):
            found.append((fast(x), torch.rand(1)))
    torch.testing.assert_close(*found)


def test_checkpoint_inside_saves_less():
    layers = nn.Sequential(*(module for _ in range(5) for module in (nn.Linear(4, 4), nn.Tanh())))
    x, saved, found = torch.randn(64, 4), [], []
    for function in (layers, lambda x: checkpoint(layers, x, use_reentrant=False)):
        storages = {}

        def pack(tensor, storages=storages):
            storages[tensor.untyped_storage()._cdata] = tensor.untyped_storage().nbytes()
            return tensor

        fast = supple.compile(function)
        fast(x)
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            found.append(grad(fast(x).sum(), list(layers.parameters())))
        saved.append(sum(storages.values()))
    torch.testing.assert_close(*found)
    assert saved[1] < saved[0] / 2


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


@pytest.mark.parametrize("fault", ["backward", "branch"])
def test_a_reentrant_checkpoint_keeps_the_draws_of_a_call_that_runs_eagerly(fault):
    block = nn.Sequential(nn.Dropout(0.5))

    def function(x):
        if fault == "backward":
            return block(Reversed.apply(Reversed.apply(x)))
        return block(x if x.sum() > 0 else -x)

    fast = supple.compile(function)
    with torch.no_grad():
        fast(torch.ones(200, requires_grad=True))
    for _ in range(2):
        x = torch.ones(200, requires_grad=True)
        y = checkpoint(fast, x, use_reentrant=True)
        y.sum().backward()
        assert 0.3 < (y == 0).float().mean() < 0.7
        torch.testing.assert_close(x.grad, y)


@pytest.mark.parametrize("reentrant", [False, True])
def test_both_passes_of_a_checkpoint_agree_while_a_cache_is_filled(reentrant):
    cache = {}

    def function(x):
        return (x * cache.setdefault("scale", torch.full((3,), 2.0))).exp().tanh()

    fast, x = supple.compile(function), leaf(3)
    for _ in range(2):
        x.grad = None
        checkpoint(fast, x, use_reentrant=reentrant).sum().backward()
        torch.testing.assert_close(x.grad, grad(function(x).sum(), x)[0])


def _with_a_backward_inside(x):
    y = x.sin()
    return y * grad(y.sum(), x, create_graph=True)[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.relu_() * 2,
        lambda x: Reversed.apply(x),
        lambda x: functional.embedding(torch.tensor([0, 2]), x, sparse=True),
        _with_a_backward_inside,
    ],
    ids=["write", "custom_view", "sparse", "backward_inside"],
)
def test_what_no_graph_can_repeat_has_eagers_gradients(function):
    x, found = leaf(4, 3), []
    for call in (supple.compile(function), function):
        given = x.clone()
        found.append((grad(call(given).sum(), x), given))
    torch.testing.assert_close(*found)


def test_transforms_around_a_compiled_model():
    model, x, direction = Heads(), torch.randn(5, 3), torch.randn(5, 3)
    found = []
    for call in (supple.compile(model), model):
        call(x)
        with forward_ad.dual_level():
            along = tuple(forward_ad.unpack_dual(call(forward_ad.make_dual(x, direction))[1]))
        found.append((along, torch.vmap(torch.func.grad(lambda row, f=call: f(row)[1]))(x)))
    torch.testing.assert_close(*found)
