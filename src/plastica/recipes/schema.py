"""What a recipe may say. docs/recipes.md explains each key."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Width = Annotated[float, Field(gt=0)]
Rate = Annotated[float, Field(ge=0)]
PerAxis = Count | Annotated[list[Count], Field(min_length=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Input(Table):
    size: Count | None = None
    longest_side: Annotated[int, Field(ge=1, le=4096)] = 64
    normalise: Literal["standardise", "mean-picture"] = "standardise"
    crop: Count | None = None
    flip: bool = False
    mirror: Literal["never", "validate", "always"] = "never"


class Competitive(Table):
    type: Literal["competitive"]
    units: Count
    kernels: Annotated[list[Count], Field(min_length=1)]
    stride: Count = 1
    padding: Natural = 0
    dilation: Count = 1
    groups: Count = 1
    winners: Natural = 1


class MaxPool(Table):
    type: Literal["max-pool"]
    size: Count
    stride: Count | None = None


class Whiten(Table):
    type: Literal["whiten"]
    components: Count
    kernel: PerAxis = 1
    padded: bool = False
    power: Annotated[float, Field(ge=0, le=1)] = 0.5
    floor: Rate = 0.1


class Graded(Table):
    type: Literal["graded"]
    units: Count
    grid: PerAxis
    threshold: Rate = 0
    power: Literal[1, 2] = 1
    width: Width = 0.5
    span: Annotated[float, Field(ge=0, le=1)] = 1


class Smooth(Table):
    type: Literal["smooth"]
    grid: PerAxis
    width: Width = 0.4


class Tap(Table):
    type: Literal["tap"]
    grid: PerAxis
    width: Width = 0.4


class Convolution(Table):
    type: Literal["convolution"]
    units: Count
    kernel: Count
    padding: Natural = 0


class Dense(Table):
    type: Literal["dense"]
    units: Count
    dropout: Fraction = 0


Layer = Annotated[
    Competitive | MaxPool | Whiten | Graded | Smooth | Tap | Convolution | Dense, Field(discriminator="type")
]


class Learning(Table):
    steps: Natural = 0
    batch: Count = 100
    rate: Rate = 1e-4
    relative: bool = False
    depth_decay: Rate = 1
    conscience: Literal["integrated", "instant", "adaptive", "none"] = "integrated"
    conscience_strength: Rate = 5
    conscience_rate: Rate = 0.01


class Softmax(Table):
    type: Literal["softmax"]
    steps: Count
    batch: Count = 100
    rate: Rate = 0.01
    schedule: Literal["constant", "linear", "thirds"] = "constant"
    dropout: Fraction = 0


class Ridge(Table):
    type: Literal["ridge"]
    penalty: Width | None = None
    class_weight: Literal["equal", "balanced"] = "equal"
    self_training: Natural = 0


class Recipe(Table):
    description: str = ""
    self_sizing: bool = False
    input: Input = Input()
    layers: list[Layer]
    learning: Learning = Learning()
    readout: Annotated[Softmax | Ridge, Field(discriminator="type")]

    @property
    def backpropagates(self) -> bool:
        return any(isinstance(layer, Convolution | Dense) for layer in self.layers)

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        flat = [isinstance(layer, Dense) for layer in self.layers]
        if flat != sorted(flat):
            raise ValueError("dense layers must come after all others")
        if self.backpropagates and self.readout.type != "softmax":
            raise ValueError("convolution and dense layers need a softmax readout")
        if self.input.mirror == "validate" and self.readout.type != "ridge":
            raise ValueError('input.mirror = "validate" needs a ridge readout')
        if self.input.mirror != "never" and self.backpropagates:
            raise ValueError("input.mirror needs a competitive network")
        if self.self_sizing and not all(isinstance(layer, Whiten | Graded | Tap) for layer in self.layers):
            raise ValueError("self_sizing knows only whiten, graded and tap layers")
        return self
