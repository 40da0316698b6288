"""The layers for real pictures, which give features of the whole picture."""

from pathlib import Path
from typing import Literal, Self

from torch.nn import Module

from plastica import nn
from plastica.errors import InputError
from plastica.nn import pretrained
from plastica.recipes.layers.base import Builder, Layer
from plastica.recipes.layers.local import Competing
from plastica.settings import Count


class Pyramid(Competing):
    type: Literal["pyramid"]
    units: Count = 256
    components: Count = 64
    first_units: Count = 32

    def build(self, at: Builder) -> list[Module]:
        at.reserve(self.components * (self.units + 18 * self.first_units), 0)
        module = nn.Pyramid(at.channels, self.units, self.components, self.first_units, **at.learning(self))
        at.products += module.multiply_adds((at.channels, *at.grid))
        for conv in module.first_conv, module.second_conv:
            at.constrained(conv, self.constraint)
        at.channels, at.grid = module.features, ()
        return [module]


class Pretrained(Layer):
    side_branch = may_end = True
    type: Literal["pretrained"]
    model: str
    revision: str | None = None
    size: Count = 224

    def pinned(self) -> Self:
        """Return the layer with its model's present revision, and a folder by its full path."""
        model = str(Path(self.model).resolve()) if Path(self.model).is_dir() else self.model
        return self.model_copy(update={"model": model, "revision": pretrained.revision_of(model, self.revision)})

    def build(self, at: Builder) -> list[Module]:
        if len(at.grid) != 2:
            raise InputError("a pretrained model takes pictures; use the default recipe")
        module = pretrained.Pretrained(at.channels, self.model, self.revision, self.size)
        at.channels, at.grid, at.products = module.parts["pretrained"], (), at.products + 10**5 * self.size**2
        return [module]
