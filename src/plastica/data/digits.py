"""The demo's data: scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak, CC BY 4.0)."""

import numpy as np
from sklearn.datasets import load_digits

from plastica.data.dataset import Dataset


def demo_digits() -> tuple[Dataset, Dataset]:
    """1,797 grey pictures of 8×8 pixels, as (training, test). Every fourth is for the test."""
    digits = load_digits()
    pictures = np.round(digits.images[:, None] * 255 / 16).astype(np.uint8)
    held_out = np.arange(len(pictures)) % 4 == 0
    training, test = (Dataset(pictures[part], digits.target[part], source="digits") for part in (~held_out, held_out))
    return training, test
