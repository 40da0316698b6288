"""A model for a chip that stores one bit for each weight, and the accuracy of the exported file itself."""

from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

from plastica import constrain, constraints

torch.manual_seed(0)
digits = load_digits()
X, y = torch.tensor(digits.data / 16 - 0.3).float(), torch.tensor(digits.target)


def network():
    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10))


model = constrain(network(), constraints.Binary())
optimiser = torch.optim.Adam(model.parameters(), 3e-3)
for rows in torch.randint(1400, (400, 64)):
    nn.functional.cross_entropy(model(X[rows]), y[rows]).backward()
    optimiser.step()
    optimiser.zero_grad()
print("obeys:", constraints.check(model))

constraints.save_packed(model, "chip.safetensors")
chip = network()  # ordinary layers, filled from the file
chip.load_state_dict(constraints.load_packed("chip.safetensors"))
print(f"{Path('chip.safetensors').stat().st_size:,} bytes; values in the first layer: {len(chip[0].weight.unique())}")
print(f"the file's accuracy: {(chip(X[1400:]).argmax(1) == y[1400:]).float().mean():.1%}")
