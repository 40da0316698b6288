"""The base of every table in a recipe, and the types of its values."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer

from plastica import constraints
from plastica.constraints import Chain, Constraint, Custom
from plastica.names import from_name
from plastica.nn.rules import as_rule
from plastica.serialization import describe, rebuild

NONE = "none"
CONSTRAINTS: dict[str, Callable[..., Constraint]] = {
    "binary": constraints.Binary,
    "zero-one": constraints.ZeroOne,
    "ternary": constraints.Ternary,
    "signed-byte": constraints.SignedByte,
    "levels": constraints.Levels,
    "bounded": constraints.Bounded,
    "tanh": constraints.Tanh,
    "positive": constraints.Positive,
    "negative": constraints.Negative,
    "positive-quadratic": constraints.PositiveQuadratic,
    "negative-quadratic": constraints.NegativeQuadratic,
    "dale": constraints.Dale,
    "orthogonal": constraints.Orthogonal,
    "unit-norm": constraints.UnitNorm,
    "simplex": constraints.Simplex,
    "top-k": constraints.TopK,
    "n-of-m": constraints.NOfM,
}


def as_constraint(setting: Any) -> Constraint | None:
    """Return the constraint itself, or the one written as in a recipe: "binary", or "positive + levels(4)"."""
    if isinstance(setting, Constraint):
        return setting
    if callable(setting) and not isinstance(setting, type):
        return Custom(setting)
    if str(setting).strip().lower() == NONE:
        return None
    links = [from_name(link, CONSTRAINTS, "constraint") for link in str(setting).split("+")]
    return Chain(*links) if len(links) > 1 else links[0]


def _checked_by(parse: Callable[[Any], Any]) -> AfterValidator:
    return AfterValidator(lambda value: NONE if parse(value := rebuild(value)) is None else value)


type Count = Annotated[int, Field(ge=1)]
type Natural = Annotated[int, Field(ge=0)]
type Positive = Annotated[float, Field(gt=0)]
type Rate = Annotated[float, Field(ge=0)]
type PerAxis = Count | Annotated[list[Count], Field(min_length=1)]
type Fraction = Annotated[float, Field(ge=0, lt=1)]
type Share = Annotated[float, Field(ge=0, le=1)]
type ConstraintSetting = Annotated[Any, _checked_by(as_constraint), PlainSerializer(describe)]
type RuleSetting = Annotated[Any, _checked_by(as_rule), PlainSerializer(describe)]


class Table(BaseModel):
    """A table of a recipe. It refuses unknown keys and values of the wrong type."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True)
