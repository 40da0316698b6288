import torch

from plastica.readouts.base import Rows
from plastica.readouts.ridge import Ridge
from plastica.readouts.ridge.self_training import self_train


def accuracies(x, labels, known, pool, test):
    """Before and after self-training, and the number of rounds."""
    readout, count = Ridge().create(x.shape[1], int(labels.max()) + 1), len(labels[known])
    keys = torch.rand(count, generator=torch.Generator().manual_seed(0))
    readout.accumulate(Rows(x[known].clone(), labels[known], torch.ones(count), keys))
    last = self_train(readout, first := readout.solve(), pool.split(100), len(pool))
    right = [((x[test] @ fit.weight + fit.bias).argmax(1) == labels[test]).float().mean() for fit in (first, last)]
    return *right, last.self_training_rounds


def test_unlabelled_clusters_lift_a_few_labels():
    labels = torch.arange(4000) % 4
    x = 5 + torch.randn(4000, 300) + 0.22 * torch.randn(4, 300)[labels]
    before, after, rounds = accuracies(x, labels, slice(20), x[20:3000], slice(3000, None))
    assert rounds > 0 and after > before + 0.1


def test_it_stands_down_where_it_would_harm():
    """The labels cut across the clusters of a pool that comes from elsewhere."""
    x = torch.randn(1200, 400) * torch.cat([torch.ones(20), torch.full((380,), 1e-3)])
    labels = (x[:, :20].sum(1) > 0).long()
    pool = torch.randn(3000, 400) * 0.01 + 30 * torch.randn(3000, 1).sign() * torch.eye(400)[0] + 20
    before, after, rounds = accuracies(x, labels, slice(200), pool, slice(200, None))
    assert rounds == 0 and after == before > 0.85
