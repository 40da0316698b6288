"""What a recipe may say. docs/recipes.md explains each key."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from plastica.readouts.base import ReadoutSettings, SolvedSettings
from plastica.readouts.ridge import Ridge
from plastica.recipes.layers import (
    AnyLayer,
    Competitive,
    Dense,
    GlobalPool,
    Graded,
    Pretrained,
    Pyramid,
    Spectrogram,
    Tally,
    Tap,
    Whiten,
)
from plastica.settings import (
    NONE,
    ConstraintSetting,
    Count,
    Fraction,
    Natural,
    Positive,
    Rate,
    RuleSetting,
    Share,
    Table,
)


class Input(Table):
    size: Count | None = None
    longest_side: Annotated[int, Field(ge=1, le=4096)] = 64
    resize: Literal["stretch", "crop"] = "stretch"
    normalise: Literal["standardise", "mean-picture"] = "standardise"
    rate: Count | None = None
    window: Positive | None = None
    crop: Count | None = None
    flip: bool = False
    shift: Fraction = 0
    rotate: Annotated[float, Field(ge=0, le=180)] = 0
    stretch: Fraction = 0
    elastic: Fraction = 0
    mirror: Literal["never", "validate", "always"] = "never"

    @property
    def warps(self) -> bool:
        return bool(self.shift or self.rotate or self.stretch or self.elastic)


class Learning(Table):
    rule: RuleSetting = "shinozaki"
    steps: Natural = 0
    batch: Count = 100
    rate: Rate = 1e-4
    relative: bool = False
    depth_decay: Rate = 1
    conscience: Literal["integrated", "instant", "adaptive", "none"] = "integrated"
    conscience_strength: Rate = 5
    conscience_rate: Rate = 0.01


class Tuning(Table):
    epochs: Rate = 3
    least_steps: Natural = 0
    batch: Annotated[int, Field(ge=2)] = 128
    rate: Rate = 0.015
    shift: Fraction = 0
    gradient: Share = 1
    competition: Share = 0


class Softmax(ReadoutSettings):
    type: Literal["softmax"]
    steps: Count
    batch: Count = 100
    rate: Rate = 0.01
    schedule: Literal["constant", "linear", "thirds"] = "constant"
    dropout: Fraction = 0


class Backprop(ReadoutSettings):
    type: Literal["backprop"]
    epochs: Positive
    least_steps: Count = 1
    batch: Annotated[int, Field(ge=2)] = 256
    rate: Rate = 0.1
    decay: Rate = 0.1
    smoothing: Fraction = 0.1


type Readouts = Annotated[Ridge | Softmax | Backprop, Field(discriminator="type")]


class Recipe(Table):
    description: str = ""
    self_sizing: bool = False
    instead: dict[Literal["signals", "audio", "volumes", "large-pictures"], str] = Field(default_factory=dict)
    constraint: ConstraintSetting = NONE
    members: list[list[str]] = Field(default_factory=list, max_length=100)
    input: Input = Input()
    layers: Annotated[list[AnyLayer], Field(max_length=200)]
    learning: Learning = Learning()
    tuning: Tuning | None = None
    readout: Readouts

    @property
    def backpropagates(self) -> bool:
        return any(layer.backpropagates for layer in self.layers)

    @property
    def features_see_labels(self) -> bool:
        return self.backpropagates or self.tuning is not None

    @property
    def tunable(self) -> bool:
        competes = any(isinstance(layer, Competitive | Graded) for layer in self.layers)
        return competes and not self.backpropagates and self.readout.type != "backprop"

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        ends = [2 if isinstance(layer, Dense) else int(isinstance(layer, GlobalPool)) for layer in self.layers]
        if ends != sorted(ends) or ends.count(1) > 1:
            raise ValueError("one global pool, then dense layers, must come after all others")
        if any(isinstance(layer, Tally | Spectrogram) for layer in self.layers[1:]):
            raise ValueError("a tally or spectrogram layer must be the first")
        if len(self.layers) > 1 and isinstance(self.layers[0], Tally):
            raise ValueError("a tally layer must be the only one")
        if any(isinstance(layer, Pyramid) for layer in self.layers) and not (
            isinstance(self.layers[-1], Pyramid) and all(isinstance(layer, Pretrained) for layer in self.layers[:-1])
        ):
            raise ValueError("a pyramid must be the last layer, with only pretrained ones before it")
        if self.backpropagates and isinstance(self.readout, SolvedSettings):
            raise ValueError("convolution and dense layers need a softmax or backprop readout")
        if self.tuning and not self.tunable:
            raise ValueError("tuning is for competitive or graded layers, with a ridge or softmax readout")
        mixes = (getattr(layer, key, None) for layer in self.layers for key in ("gradient", "competition"))
        if any(mixes) and not self.tuning:
            raise ValueError("a layer's gradient and competition act in the tuning stage, so set tuning.epochs")
        if self.members and (self.readout.type != "backprop" or self.self_sizing):
            raise ValueError("an ensemble needs a backprop readout, and fixed sizes")
        if self.input.warps and self.readout.type != "backprop":
            raise ValueError("input.shift, rotate, stretch and elastic need a backprop readout")
        if self.input.mirror == "validate" and not isinstance(self.readout, SolvedSettings):
            raise ValueError('input.mirror = "validate" needs a ridge readout')
        if self.input.mirror != "never" and self.backpropagates and self.readout.type == "softmax":
            raise ValueError("input.mirror needs a competitive network or a backprop readout")
        if self.self_sizing and not all(
            isinstance(layer, Whiten | Graded | Tap | Tally | Spectrogram) for layer in self.layers
        ):
            raise ValueError("self_sizing knows only whiten, graded, tap, tally and spectrogram layers")
        return self
