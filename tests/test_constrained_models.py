"""`constrain` on whole models. The numbered tests are faults that users have met in other tools."""

import copy
from dataclasses import dataclass, field

import pytest
import torch
from conftest import plain_repr
from test_constraints import each, through_a_file
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval
from torch.testing import assert_close

from plastica import InputError, bake, constrain, kernels
from plastica import constraints as c
from plastica.nn import CompetitiveConv, Network, WinnerTakesAll


def step(model, x, rate=0.1, decay=0.0):
    optimiser = torch.optim.SGD(model.parameters(), rate, weight_decay=decay)
    optimiser.zero_grad()
    out = model(x)
    (out[0] if isinstance(out, tuple) else out).sin().sum().backward()
    optimiser.step()


@dataclass(frozen=True)
class Counted(c.Constraint):
    calls: list = field(default_factory=list)

    def nearest(self, w):
        self.calls.append(1)
        return w.clamp_min(0)


def test_1_orthogonal_survives_weight_decay():
    layer = constrain(nn.Linear(8, 4), c.Orthogonal())
    step(layer, torch.randn(5, 8), decay=0.5)
    assert_close(layer.weight @ layer.weight.T, torch.eye(4))


def test_2_a_copy_is_baked_without_harm_to_the_original():
    layer = constrain(nn.Linear(8, 4), c.Binary())
    assert type(bake(copy.deepcopy(layer))) is nn.Linear
    step(layer, torch.randn(5, 8))
    assert c.check(layer)


def test_3_tied_weights_stay_tied():
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9))
    model[1].weight = model[0].weight
    constrain(model, c.Ternary(), only=nn.Linear)
    for twin in (model, copy.deepcopy(model), bake(model)):
        step(twin, torch.arange(9))
        assert twin[0].weight is twin[1].weight
    with pytest.raises(InputError, match="tied"):
        constrain(model, {"0": c.Binary(), "1": c.Positive()})


def test_4_an_lstm_copies_after_a_forward_pass():
    lstm, x = constrain(nn.LSTM(3, 4, 2, bidirectional=True), c.Orthogonal()), torch.randn(5, 2, 3)
    out = lstm(x)[0]
    for twin in (copy.deepcopy(lstm), bake(lstm), through_a_file(lstm, weights_only=False)):
        assert_close(twin(x)[0], out)
        step(twin, x)
        assert not torch.allclose(twin(x)[0], out)
    assert torch.equal(lstm(x)[0], out)


@pytest.mark.parametrize("constraint", [c.Bounded(), c.Tanh()])
def test_5_a_weight_outside_the_bound_stays_finite(constraint):
    layer = nn.Linear(2, 1)
    layer.weight.data = torch.tensor([[1.0, -1e30]])
    constrain(layer, constraint)
    assert layer.free_weight.isfinite().all() and layer.weight[0].tolist() == pytest.approx([1, -1], abs=0.011)


def test_6_the_state_round_trips_with_theta_and_a_baked_model_saves():
    layer, other = (constrain(nn.Linear(8, 4), c.Binary()) for _ in range(2))
    other.load_state_dict(through_a_file(layer.state_dict()))
    assert torch.equal(other.free_weight, layer.free_weight)
    plain = through_a_file(bake(layer), weights_only=False)
    assert type(plain) is nn.Linear and vars(plain).keys() == vars(nn.Linear(1, 1)).keys()


def test_7_binary_has_no_third_value():
    layer = nn.Linear(3, 1)
    layer.weight.data = torch.tensor([[0.0, 3, -3]])
    assert constrain(layer, c.Binary()).weight.tolist() == [[2, 2, -2]]


@each
def test_8_weights_that_obey_are_left_where_they_are(constraint):
    plain = bake(constrain(nn.Linear(8, 6), constraint))
    before = plain.weight.detach().clone()
    assert_close(constrain(plain, constraint).weight, before)


def test_9_k_runs_once_for_each_change_of_theta():
    cell, x, state = constrain(nn.GRUCell(3, 4), counted := Counted(), only="weight_hh"), torch.randn(2, 3), None
    for _ in range(20):
        state = cell(x, state)
    state.sum().backward()
    assert len(counted.calls) == 1
    with torch.inference_mode():
        for _ in range(20):
            cell.eval()(x)
    assert len(counted.calls) == 2
    step(cell, x)


def test_10_checkpoints_pass_both_ways():
    plain, held = nn.GRU(3, 4), constrain(nn.GRU(3, 4), c.Positive())
    held.load_state_dict(plain.state_dict())
    assert torch.equal(held.weight_hh_l0, plain.weight_hh_l0.clamp_min(0))
    plain.load_state_dict(held.state_dict())
    assert list(held.state_dict()) == list(plain.state_dict()) and c.check(plain, c.Positive())


def test_11_a_baked_graph_holds_only_the_weights():
    layer, x = constrain(nn.Linear(8, 4), c.Binary()), torch.randn(2, 8)
    program = torch.export.export(bake(layer), (x,))
    assert [node.target for node in program.graph.nodes if node.op == "call_function"] == [
        torch.ops.aten.linear.default
    ]
    assert torch.equal(program.state_dict["weight"], layer.weight)
    assert_close(torch.export.export(layer, (x,)).module()(x), layer(x))


def test_12_gates_are_constrained_one_by_one():
    rules = {"weight_hh*": c.PerGate(c.Positive(), None, c.Orthogonal()), "weight_ih*": c.PerGate(c.Binary())}
    step(gru := constrain(nn.GRU(4, 4), rules), torch.randn(5, 2, 4))
    reset, update, new = gru.weight_hh_l0.chunk(3)
    assert c.check(gru) and reset.min() == 0 and update.min() < 0 and c.Orthogonal().contains(new)
    assert len(gru.weight_ih_l0.abs().unique()) == 3
    with pytest.raises(InputError, match="stacks 4"):
        constrain(nn.LSTM(4, 4), rules)


@each
def test_13_other_precisions_obey(constraint):
    layer = constrain(nn.Linear(12, 6), constraint)
    for dtype in (torch.float16, torch.float64, torch.bfloat16, torch.float32):
        step(layer.to(dtype), torch.randn(3, 12, dtype=dtype), rate=0.01)
        assert layer.weight.dtype == dtype and c.check(layer)
    with torch.autocast("cpu"):
        step(layer, torch.randn(3, 12))
        assert c.check(layer)


def test_13_a_move_between_devices_takes_the_weight_along():
    layer = constrain(nn.Linear(4, 3), c.Dale())
    assert layer.weight.is_cpu and layer.to("meta").weight.is_meta


@pytest.mark.parametrize(
    ("make", "x", "count"),
    [
        (lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True), torch.randn(2, 3, 8), 4),
        (lambda: nn.ConvTranspose2d(3, 5, 2), torch.randn(1, 3, 4, 4), 1),
        (lambda: nn.Sequential(nn.Conv3d(2, 4, 1, groups=2), nn.LayerNorm((2, 2))), torch.randn(1, 2, 2, 2, 2), 1),
        (lambda: nn.LSTM(3, 5, proj_size=2), torch.randn(4, 3), 3),
        (lambda: nn.Embedding(5, 3, sparse=True), torch.tensor([1, 3]), 1),
    ],
)
@pytest.mark.parametrize("constraint", [c.Binary(), c.UnitNorm()], ids=plain_repr)
def test_layers_compute_with_their_constrained_weights(make, x, count, constraint):
    step(model := constrain(make(), constraint), x)
    assert len(c.check(model)) == count and c.check(model)
    assert all(weight.grad is not None for weight in model.parameters())
    with torch.no_grad():
        assert_close(model.eval()(x), bake(model)(x))


def test_selection():
    def chosen(constraint=c.Binary(), **selection):  # noqa: B008
        model = nn.ModuleDict({"body": nn.Sequential(nn.Conv1d(2, 2, 1), nn.Linear(2, 2)), "head": nn.Linear(2, 2)})
        return list(c.check(constrain(model, constraint, **selection)))

    assert chosen(only=nn.Linear, skip="head") == chosen(only="*.1") == ["body.1.weight"]
    assert chosen(only="body") == chosen({"head": None, "*": c.Positive()}) == ["body.0.weight", "body.1.weight"]
    assert chosen(only=["head", "head.bias"]) == ["head.weight", "head.bias"]
    for mistake, message in [({"only": "haed"}, "matches no"), ({"constraint": c.Binary}, r"Binary\(\)")]:
        with pytest.raises(InputError, match=message):
            chosen(**mistake)


def test_a_refused_call_changes_nothing():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight.data[0, 0], before = torch.nan, model[0].weight.detach().clone()
    with pytest.raises(InputError, match="NaN"):
        constrain(model, c.Positive())
    assert type(model[0]) is nn.Linear and torch.equal(model[0].weight, before)
    with pytest.raises(InputError, match="parametrisation"):
        constrain(nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)), c.Binary())


def test_no_change_is_lost_or_stale():
    layer = constrain(nn.Linear(30, 30), c.Binary(1)).eval()
    with torch.no_grad():
        before = layer.weight.clone()
        layer.free_weight.data.neg_()
        assert torch.equal(layer.weight, -before)
        layer.weight.fill_(-0.3)
        assert (layer.weight == -1).all()
        layer.weight.data.fill_(0.3)
        assert (copy.deepcopy(layer).weight == 1).all()
    layer.weight = before
    assert torch.equal(layer.weight, before)


def test_two_passes_before_two_backward_calls_and_functional_calls():
    layer, x = constrain(nn.Linear(3, 2), c.Tanh()), torch.randn(4, 3)
    for loss in [layer(x).sum(), layer(x).sum()]:
        loss.backward()
    slopes = torch.func.grad(lambda given: torch.func.functional_call(layer, given, x).sum())(
        dict(layer.named_parameters())
    )
    assert_close(2 * slopes["free_weight"], layer.free_weight.grad)


@pytest.mark.parametrize("constraint", [c.Binary(), c.Positive(), c.Ternary()], ids=plain_repr)
def test_a_competitive_layer_wins_with_k_and_learns_in_theta(constraint, each_backend):
    conv, x = constrain(CompetitiveConv(3, 5, 1, rate=0.1, conscience=None), constraint), torch.randn(40, 3, 2, 2)
    filters, theta = nn.functional.normalize(conv.weight.flatten(1)), c.free(conv).flatten(1).clone()
    patches = x.movedim(1, -1).flatten(0, 2)
    won = (patches @ filters.T).argmax(1)
    network = Network(conv, WinnerTakesAll())
    network.learn(x)
    moved = nn.functional.normalize(theta.index_add(0, won, patches, alpha=0.1))
    assert_close(conv.free_weight.flatten(1)[won.unique()], moved[won.unique()])
    assert c.check(network)
    assert_close(bake(conv)(x), conv(x))
    with kernels.reference_only():
        expected = bake(network)(x)
    assert torch.equal(network(x), expected)


def neurons_with_both_signs(rnn):
    directions, width = ["", "_reverse"][: 1 + rnn.bidirectional], rnn.proj_size or rnn.hidden_size
    outgoing = [[getattr(rnn, f"weight_ih_l0{direction}") for direction in directions]]
    for depth in range(rnn.num_layers):
        above = [getattr(rnn, f"weight_ih_l{depth + 1}{d}") for d in directions if depth + 1 < rnn.num_layers]
        for i, direction in enumerate(directions):
            recurrent = getattr(rnn, f"weight_hh_l{depth}{direction}")
            outgoing.append([recurrent, *(w[:, i * width : (i + 1) * width] for w in above)])
    return sum(int(((w > 0).any(0) & (w < 0).any(0)).sum()) for w in map(torch.cat, outgoing))


@pytest.mark.parametrize("reinitialise", [False, True])
@pytest.mark.parametrize(
    "constraint", [c.Dale(), c.Dale(0.2), c.PerGate(c.Dale()), c.Chain(c.Dale(), c.Bounded(0.2))], ids=plain_repr
)
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(6, 12, 2),
        lambda: nn.GRU(6, 7, 3, bidirectional=True),
        lambda: nn.RNN(6, 7, 2, bidirectional=True),
        lambda: nn.LSTM(6, 9, 2, bidirectional=True, proj_size=7),
    ],
)
def test_dale_gives_a_recurrent_neuron_one_sign_in_every_matrix(make, constraint, reinitialise):
    rnn, x = constrain(make(), constraint, reinitialise=reinitialise), torch.randn(5, 2, 6)
    step(rnn, x)
    reloaded, from_plain, assigned = (constrain(make(), constraint) for _ in range(3))
    reloaded.load_state_dict(rnn.state_dict())
    from_plain.load_state_dict(make().state_dict())
    assigned.weight_hh_l0 = torch.randn_like(rnn.weight_hh_l0)
    assigned.load_state_dict({"weight_ih_l1": torch.randn_like(rnn.weight_ih_l1)}, strict=False)
    assert torch.equal(reloaded(x)[0], rnn(x)[0])
    for twin in (rnn, reloaded, from_plain, assigned, copy.deepcopy(rnn)):
        step(twin, x, rate=1)
        assert neurons_with_both_signs(twin) == 0 and c.check(twin) and c.check(bake(twin), constraint)


def test_dale_is_checked_across_matrices_and_gates():
    lstm = nn.LSTM(4, 4, 2)
    for weight in lstm.parameters():
        nn.init.ones_(weight)
    assert c.check(lstm, c.Dale())
    lstm.weight_ih_l1.data[:, 0] = -0.1
    assert [name for name, holds in c.check(lstm, c.Dale()).items() if not holds] == ["weight_ih_l1"]
    cell = bake(constrain(nn.GRUCell(4, 4), c.PerGate(c.Positive(), c.Negative(), c.Positive())))
    assert not c.check(cell, c.PerGate(c.Dale()))


def test_dale_agrees_with_an_earlier_call_or_is_refused():
    lstm = constrain(nn.LSTM(6, 12, 2), c.Dale(), only="weight_hh*")
    assert neurons_with_both_signs(constrain(lstm, c.Dale(), only="weight_ih*")) == 0
    with pytest.raises(InputError, match="both signs"):
        constrain(nn.LSTM(6, 12, 2), {"weight_hh*": c.Dale(0.2), "weight_ih*": c.Dale(0.5)})


@each
@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d, nn.Linear])
def test_fusing_a_batch_norm_is_right_or_refused(constraint, kind):
    def fuse(layer):
        linear = kind is nn.Linear
        return fuse_linear_bn_eval(layer, norm) if linear else fuse_conv_bn_eval(layer, norm, layer.transposed)

    layer, x = (kind(8, 6), torch.randn(3, 8)) if kind is nn.Linear else (kind(8, 6, 3), torch.randn(3, 8, 5))
    norm = nn.BatchNorm1d(6).eval()
    nn.init.uniform_(norm.weight, 0.5, 4)
    expected = norm(constrain(layer, constraint).eval()(x))
    assert_close(fuse(bake(layer))(x), expected)
    try:
        fused = fuse(layer)
    except InputError as error:
        assert "bake" in str(error) and constraint not in (c.Positive(), c.TopK(2))
    else:
        assert_close(fused(x), expected)


def test_an_assigned_parameter_is_projected():
    layer, w = constrain(nn.Linear(30, 4), c.Binary(1)).eval(), torch.randn(4, 30)
    layer.weight = nn.Parameter(w)
    assert torch.equal(layer.weight, w.sign())
