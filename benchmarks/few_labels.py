"""The default recipe from few labels, beside random filters, raw pixels and backpropagation for the same time.

    python benchmarks/few_labels.py TRAIN TEST [--labels 10 100 0] [--draws 5] [--baseline-draws 5]

0 labels a class means all. Every method sees the same draws of labels. Times are for `fit`, on decoded pictures.
"""

import argparse
import time
from collections import defaultdict
from pathlib import Path

import backprop
import numpy as np
from sklearn.linear_model import RidgeClassifierCV
from timing import machine

from plastica import CompetitiveClassifier, data


def draw(labels, per_class, seed):
    order = np.random.default_rng(seed).permutation(len(labels))
    chosen = np.zeros(len(labels), bool)
    for name in np.unique(labels):
        chosen[order[labels[order] == name][: per_class or None]] = True
    return chosen


def raw_pixels(X, y):
    ridge = RidgeClassifierCV(np.logspace(-1, 4, 11)).fit(X.reshape(len(X), -1) / np.float32(255), y)
    return lambda test: ridge.predict(test.reshape(len(test), -1) / np.float32(255))


def trial(train, test, per_class, seed, options):
    """Yields (method, accuracy, seconds)."""
    chosen = draw(train.labels, per_class, seed)
    X, y, rest = train.samples[chosen], train.labels[chosen], train.samples[~chosen] if per_class else None

    def scored(name, fit):
        started = time.perf_counter()
        predict = fit()
        seconds = time.perf_counter() - started
        return name, np.mean(predict(test.samples) == test.labels), seconds

    def ours(**settings):
        return CompetitiveClassifier(options.recipe, settings=settings, random_state=seed, device=options.device)

    main = ours()
    yield (headline := scored("plastica", lambda: main.fit(X, y, unlabelled=rest).predict))
    if per_class:
        yield scored("plastica, labelled only", lambda: ours().fit(X, y).predict)
    if seed < options.baseline_draws:
        # With a rate of 0 the filters stay random; the whitening is still fitted.
        yield scored("random filters, labelled only", lambda: ours(**{"learning.rate": 0}).fit(X, y).predict)
        yield scored("raw pixels", lambda: raw_pixels(X, y))
        yield scored("backpropagation", lambda: backprop.train(X, y, headline[2], main.mirrored_, seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--labels", type=int, nargs="+", default=[10, 100, 0])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--baseline-draws", type=int, default=5, help="run the baselines on only the first draws")
    parser.add_argument("--device", default="cpu", help="for plastica; the baselines stay on the processor")
    parser.add_argument("--recipe", default="default")
    options = parser.parse_args()
    train, test = (data.read(path, data.Target()) for path in (options.train, options.test))
    print(f"{machine()}\n| labels a class | method | mean accuracy | each draw | seconds |\n|---|---|---|---|---|")
    for per_class in options.labels:
        results = defaultdict(list)
        for seed in range(options.draws if per_class else 1):
            for name, *result in trial(train, test, per_class, seed, options):
                results[name].append(result)
        for name, rows in results.items():
            accuracies, seconds = np.array(rows).T
            each = " ".join(f"{100 * accuracy:.2f}" for accuracy in accuracies)
            print(
                f"| {per_class or 'all'} | {name} | {accuracies.mean():.2%} | {each} | {seconds.mean():.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
