"""What a recipe may say. docs/recipes.md explains each key."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Rate = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Input(Table):
    size: Count | None = None
    longest_side: Annotated[int, Field(ge=1, le=4096)] = 64
    normalise: Literal["standardise", "mean-picture"] = "standardise"
    crop: Count | None = None
    flip: bool = False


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


class Convolution(Table):
    type: Literal["convolution"]
    units: Count
    kernel: Count
    padding: Natural = 0


class Dense(Table):
    type: Literal["dense"]
    units: Count
    dropout: Fraction = 0


Layer = Annotated[Competitive | MaxPool | Convolution | Dense, Field(discriminator="type")]


class Learning(Table):
    steps: Natural = 0
    batch: Count = 100
    rate: Rate = 1e-4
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


class Recipe(Table):
    description: str = ""
    input: Input = Input()
    layers: list[Layer]
    learning: Learning = Learning()
    readout: Softmax

    @property
    def backpropagates(self) -> bool:
        return any(isinstance(layer, Convolution | Dense) for layer in self.layers)

    @model_validator(mode="after")
    def _dense_layers_come_last(self) -> Self:
        flat = [isinstance(layer, Dense) for layer in self.layers]
        if flat != sorted(flat):
            raise ValueError("dense layers must come after all others")
        return self
