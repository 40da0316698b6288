"""What a recipe may say. docs/recipes.md explains each key."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from plastica.recipes.constraint_names import NONE, links

type Count = Annotated[int, Field(ge=1)]
type Natural = Annotated[int, Field(ge=0)]
type Width = Annotated[float, Field(gt=0)]
type Rate = Annotated[float, Field(ge=0)]
type PerAxis = Count | Annotated[list[Count], Field(min_length=1)]
type Fraction = Annotated[float, Field(ge=0, lt=1)]
type Share = Annotated[float, Field(ge=0, le=1)]


def _known(constraint: str) -> str:
    return constraint if links(constraint) else NONE


type Constraint = Annotated[str, AfterValidator(_known)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Input(Table):
    size: Count | None = None
    longest_side: Annotated[int, Field(ge=1, le=4096)] = 64
    normalise: Literal["standardise", "mean-picture"] = "standardise"
    rate: Count | None = None
    window: Width | None = None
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


class Competitive(Table):
    type: Literal["competitive"]
    units: Count
    kernels: Annotated[list[Count], Field(min_length=1)]
    stride: Count = 1
    padding: Natural = 0
    dilation: Count = 1
    groups: Count = 1
    winners: Natural = 1
    gradient: Share | None = None
    competition: Share | None = None
    constraint: Constraint | None = None


class MaxPool(Table):
    type: Literal["max-pool"]
    size: Count
    stride: Count | None = None


class Whiten(Table):
    type: Literal["whiten"]
    components: Count | None = None
    outputs: Count | None = None
    kernel: PerAxis = 1
    stride: Count = 1
    padded: bool = False
    power: Share = 0.5
    floor: Rate = 0.1
    gradient: Share | None = None


class Graded(Table):
    type: Literal["graded"]
    units: Count
    grid: PerAxis
    threshold: Rate = 0
    power: Literal[1, 2] = 1
    width: Width = 0.5
    span: Share = 1
    gradient: Share | None = None
    competition: Share | None = None
    constraint: Constraint | None = None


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
    inhibited: bool = False
    pool: Count = 1
    normalised: bool = False
    activation: Literal["relu", "membrane"] = "relu"
    constraint: Constraint | None = None


class DenseBlock(Table):
    type: Literal["dense-block"]
    layers: Annotated[int, Field(ge=1, le=256)]
    growth: Count
    inhibited: bool = False
    dropout: Fraction = 0
    constraint: Constraint | None = None


class Tally(Table):
    type: Literal["tally"]
    groups: Annotated[int, Field(ge=8, multiple_of=8)] = 16
    dilations: Annotated[list[Annotated[int, Field(ge=1, le=2**20)]], Field(min_length=1, max_length=64)] | None = None
    subspace: Annotated[int, Field(ge=1, le=9)] = 6
    segments: Count = 3
    smoothed: bool = False
    constraint: Constraint | None = None


class Spectrogram(Table):
    type: Literal["spectrogram"]
    bands: Count = 32
    frames: Count = 32
    size: Annotated[int, Field(ge=8, le=4096)] | None = None


class Rectify(Table):
    type: Literal["rectify"]


class GlobalPool(Table):
    type: Literal["global-pool"]
    mean: bool = False


class Dense(Table):
    type: Literal["dense"]
    units: Count
    dropout: Fraction = 0
    constraint: Constraint | None = None


type Layer = Annotated[
    Competitive
    | MaxPool
    | Whiten
    | Graded
    | Smooth
    | Tap
    | Convolution
    | DenseBlock
    | Tally
    | Spectrogram
    | Rectify
    | GlobalPool
    | Dense,
    Field(discriminator="type"),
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


class Tuning(Table):
    epochs: Rate = 3
    least_steps: Natural = 0
    batch: Annotated[int, Field(ge=2)] = 128
    rate: Rate = 0.015
    shift: Fraction = 0
    gradient: Share = 1
    competition: Share = 0


class Softmax(Table):
    type: Literal["softmax"]
    steps: Count
    batch: Count = 100
    rate: Rate = 0.01
    schedule: Literal["constant", "linear", "thirds"] = "constant"
    dropout: Fraction = 0
    constraint: Constraint = NONE


class Backprop(Table):
    type: Literal["backprop"]
    epochs: Width
    least_steps: Count = 1
    batch: Annotated[int, Field(ge=2)] = 256
    rate: Rate = 0.1
    decay: Rate = 0.1
    smoothing: Fraction = 0.1
    constraint: Constraint = NONE


class Ridge(Table):
    type: Literal["ridge"]
    penalty: Width | None = None
    class_weight: Literal["equal", "balanced"] = "equal"
    self_training: Natural = 0
    other_classes: bool = False
    variance_floor: Width = 0.01
    constraint: Constraint = NONE


class Recipe(Table):
    description: str = ""
    self_sizing: bool = False
    instead: dict[Literal["signals", "audio", "volumes"], str] = {}
    constraint: Constraint = NONE
    members: Annotated[list[list[str]], Field(max_length=100)] = []
    input: Input = Input()
    layers: Annotated[list[Layer], Field(max_length=200)]
    learning: Learning = Learning()
    tuning: Tuning | None = None
    readout: Annotated[Softmax | Ridge | Backprop, Field(discriminator="type")]

    @property
    def backpropagates(self) -> bool:
        return any(isinstance(layer, Convolution | DenseBlock | Dense) for layer in self.layers)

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
        if self.backpropagates and self.readout.type == "ridge":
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
        if self.input.mirror == "validate" and self.readout.type != "ridge":
            raise ValueError('input.mirror = "validate" needs a ridge readout')
        if self.input.mirror != "never" and self.backpropagates and self.readout.type == "softmax":
            raise ValueError("input.mirror needs a competitive network or a backprop readout")
        if self.self_sizing and not all(
            isinstance(layer, Whiten | Graded | Tap | Tally | Spectrogram) for layer in self.layers
        ):
            raise ValueError("self_sizing knows only whiten, graded, tap, tally and spectrogram layers")
        return self
