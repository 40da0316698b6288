"""From the files that a user names to data that suits a recipe or a run."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from plastica.api.fitting import reusable
from plastica.data import Dataset, read_many
from plastica.data.job import Job, gather, held_out, only_labelled
from plastica.data.labelling import with_labels
from plastica.data.signals import windows
from plastica.data.sources import Sources
from plastica.data.tables import Columns, has_heading
from plastica.data.target import kind_of
from plastica.errors import InputError
from plastica.model import Model
from plastica.model.preprocessing import target_for
from plastica.progress import note
from plastica.recipes import catalogue
from plastica.recipes.files import DEFAULT
from plastica.recipes.schema import Recipe
from plastica.runs import folder


@dataclass(frozen=True)
class Start:
    """What a fit from files starts with: a recipe, or a `run` whose features are kept, or with `speed_up` pruned."""

    recipe: str | None = None
    settings: list[str] = field(default_factory=list)
    layout: str | None = None
    run: Path | None = None
    speed_up: float | None = None

    def read(self, sources: Sources) -> tuple[Recipe | Model, Job]:
        """Return the run's model, or the recipe for this kind of data, and the data."""
        if self.run:
            if self.recipe:
                raise InputError("--from keeps the run's features; leave out --recipe")
            model = folder.read(self.run)
            model = model if self.speed_up is not None else reusable(model, self.settings, self.run)
            return model, read_job(model, sources, self.layout)
        chosen: list[Recipe] = []

        def cut(data: Dataset) -> Dataset:
            if not chosen:
                settings = [*self.settings, *[f"input.rate={data.rate}"] * bool(data.rate)]
                chosen.append(catalogue.load(self.recipe or DEFAULT, settings, kind_of(data.shape, data.rate)))
            return windows(data, chosen[0].input.window, chosen[0].input.rate)

        small, large = self._any_recipe("pictures", "large-pictures"), self._any_recipe("large-pictures", "pictures")
        target = replace(target_for(small.input), layout=self.layout, longest_picture_side=large.input.longest_side)
        job = gather(sources, target, cut)
        _note_shrinking(job)
        return chosen[0], job

    def grouped(self, sources: Sources) -> Sources:
        """Return the sources with the groups of the run that they go on from, if their table still has that column."""
        if sources.columns.group or not (table := sources.labels) or table.suffix.lower() == ".npy":
            return sources
        suggested = table.name == folder.LABEL_NEXT and (table.parent / folder.MANIFEST).is_file()
        for run in filter(None, [table.parent if suggested else None, self.run]):
            group = Columns(*(folder.read(run).history.sources or {}).get("columns", ())).group
            if group and has_heading(table, group):
                note(f"samples are grouped by {group}, as in {run}")
                return replace(sources, columns=sources.columns._replace(group=group))
        return sources

    def _any_recipe(self, *kinds: str) -> Recipe:
        """Return the recipe before the data is read, when settings are refused only if they suit no kind of data."""
        for kind in *kinds, "signals", "audio":
            with suppress(InputError):
                return catalogue.load(self.recipe or DEFAULT, self.settings, kind, quiet=True)
        return catalogue.load(self.recipe or DEFAULT, self.settings)


def _note_shrinking(job: Job) -> None:
    shape = next(iter(job.parts().values())).shape
    for usual, _ in job.originals["sizes"].most_common(1) if len(shape) == 3 and "sizes" in job.originals else ():
        if math.prod(map(int, usual.split("×"))) > 2 * math.prod(shape[1:]):
            note(f"pictures of {usual} are shrunk to {shape[2]}×{shape[1]}; --set input.size=PIXELS keeps more detail")


def read_job(model: Model, sources: Sources, layout: str | None = None) -> Job:
    """Return training data in the model's shape."""
    return gather(sources, replace(model.target, layout=layout or model.layout), model.windows)


def read_labelled(model: Model, sources: Sources, layout: str | None = None, split: str | None = None) -> Dataset:
    """Return the samples to score a model on."""
    sources = replace(sources, numbers=model.task.name == "regression")
    (data,) = with_labels([_read(model, sources, [sources.data], layout)], sources)
    return only_labelled(held_out(model.windows(data), split))


def read_samples(model: Model, paths: list[Path], layout: str | None, split: str | None, skip_bad: bool) -> Dataset:
    """Return the samples to predict for."""
    data = model.windows(_read(model, Sources(paths[0], skip_bad=skip_bad), paths, layout))
    return held_out(data, split) if split else data


def _read(model: Model, sources: Sources, paths: list[Path], layout: str | None) -> Dataset:
    target = replace(model.target, layout=layout or model.layout, table=sources.labels and sources.labels.resolve())
    data = read_many(paths, target, sources.skip_bad)
    for file, cause in data.skipped.items():
        note(f"{file} is skipped ({cause})")
    return data
