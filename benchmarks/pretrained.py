"""The default recipe beside a linear probe on a pretrained model, facebook/dinov2-small.

    pip install transformers && python benchmarks/pretrained.py [--photographs TRAIN TEST] [--scans FILE.npz ...]

The probe is ridge regression on the class token and the mean patch token, with its penalty by leave-one-out. Pictures
are enlarged to 224 pixels. A volume is its three maximum projections at 112 pixels each. Photographs are scored on
1,000 test samples. The model is downloaded from Hugging Face.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from few_labels import draw
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from timing import machine
from transformers import AutoModel

from plastica import CompetitiveClassifier, data

MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def probe():
    model, seen = AutoModel.from_pretrained("facebook/dinov2-small").eval(), {}

    @torch.no_grad()
    def embed(samples):
        """The seconds that it took are kept too, so that a set which is met again is still paid for."""
        if (key := samples.tobytes()) not in seen:
            started, parts = time.perf_counter(), []
            for x in (torch.from_numpy(samples) / 255).split(8):
                views = [x] if x.ndim == 4 else [x.amax(axis) for axis in (2, 3, 4)]
                sized = (F.interpolate(view, 224 if x.ndim == 4 else 112, mode="bicubic").clamp(0, 1) for view in views)
                tokens = [model((view - MEAN) / DEVIATION).last_hidden_state for view in sized]
                parts.append(torch.cat([part for own in tokens for part in (own[:, 0], own[:, 1:].mean(1))], 1))
            seen[key] = torch.cat(parts).numpy(), time.perf_counter() - started
        else:
            probe.owed += seen[key][1]
        return seen[key][0]

    return make_pipeline(FunctionTransformer(embed), StandardScaler(), RidgeClassifierCV(np.logspace(0, 5, 11)))


def compare(name, pipeline, train, test, unlabelled=None):
    X, y, asked, cells = train.samples[:], train.labels, test.samples[:], []
    for estimator, extra in (CompetitiveClassifier(), [unlabelled]), (pipeline, []):
        started, probe.owed = time.perf_counter(), 0
        estimator.fit(X, y, *extra)
        if len(np.unique(y)) > 2:
            score = f"{estimator.score(asked, test.labels):.1%}"
        else:
            sureness = estimator.predict_proba(asked)[:, 1] if extra else estimator.decision_function(asked)
            score = f"AUC {roc_auc_score(test.labels, sureness):.3f}"
        cells.append(f"{score} in {time.perf_counter() - started + probe.owed:.0f} s")
    print(f"| {name} |", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photographs", type=Path, nargs=2)
    parser.add_argument("--scans", type=Path, nargs="*", default=[])
    options = parser.parse_args()
    pipeline = probe()
    print(f"{machine()}\n| data | plastica | probe |\n|---|---|---|")
    if options.photographs:
        train, test = (data.read(path, data.Target()) for path in options.photographs)
        test = test.subset(np.random.default_rng(0).permutation(len(test))[:1000])
        for per_class in 10, 100:
            chosen = draw(train.labels, per_class, 0)
            compare(f"{per_class} labels a class", pipeline, train.subset(chosen), test, train.samples[~chosen])
    for path in options.scans:
        scans = data.read(path, data.Target())
        compare(path.stem, pipeline, *(scans.subset(scans.splits == split) for split in ("train", "test")))


if __name__ == "__main__":
    main()
