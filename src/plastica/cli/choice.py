"""The command line's arguments about the network."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from plastica.data import Dataset
from plastica.data.job import Job, gather
from plastica.data.signals import windows
from plastica.data.sources import Sources
from plastica.data.target import kind_of
from plastica.errors import InputError
from plastica.recipes import catalogue
from plastica.recipes.schema import Recipe
from plastica.training import fitting, runs
from plastica.training.inputs import target_for
from plastica.training.model import Model


@dataclass(frozen=True)
class Choice:
    recipe: str | None
    settings: list[str]
    layout: str | None = None
    donor: Path | None = None
    speed_up: float | None = None
    """With it, the donor is to be pruned."""

    def job(self, sources: Sources) -> tuple[Recipe | Model, Job]:
        """What a fit starts from, which may depend on the kind of data, and the data."""
        if self.donor:
            if self.recipe:
                raise InputError("--from keeps the run's features; leave out --recipe")
            donor = runs.read(self.donor)
            donor = donor if self.speed_up is not None else fitting.donor(donor, self.settings, self.donor)
            return donor, gather(sources, replace(donor.target, layout=self.layout or donor.layout), donor.cut)
        chosen: list[Recipe] = []

        def cut(data: Dataset) -> Dataset:
            if not chosen:
                changes = [*self.settings, *[f"input.rate={data.rate}"] * bool(data.rate)]
                chosen.append(catalogue.load(self.recipe or catalogue.DEFAULT, changes, kind_of(data.shape, data.rate)))
            return windows(data, chosen[0].input.window, chosen[0].input.rate)

        job = gather(sources, replace(target_for(self._some_recipe().input), layout=self.layout), cut)
        return chosen[0], job

    def _some_recipe(self) -> Recipe:
        """Before the data is read, changes are refused only if they suit no kind of data."""
        for kind in "pictures", "signals", "audio":
            with suppress(InputError):
                return catalogue.load(self.recipe or catalogue.DEFAULT, self.settings, kind)
        return catalogue.load(self.recipe or catalogue.DEFAULT, self.settings)
