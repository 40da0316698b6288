"""The facts of a fit, which a run stores as its `notes`."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class History(BaseModel):
    """What a fit saw, chose and scored. Any further keys are `scores`."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    samples: int | None = None
    unlabelled: int | None = None
    windows: int | None = None
    mirrored: bool | None = None
    self_training_rounds: int | None = None
    penalty: float | None = None
    curve: list[dict[str, Any]] = []
    """The readout's errors. The first entry of each point is what the curve runs along."""
    members: list[History] = []
    plan: dict[str, Any] | None = None
    """All that decided the result: the recipe as it was given, the seed, and fingerprints of the data."""
    sources: dict[str, Any] | None = None
    skipped: dict[str, str] = {}
    label_next: str | None = None
    """A digest of label-next.csv, which shows whether it has been edited."""
    column: bool = False
    """Whether a regressor's y was 2-D."""
    n_features_in: int | None = None
    feature_names_in: list[str] | None = None

    @property
    def scores(self) -> dict[str, Any]:
        """By name. Cross-validated ones start with "cv_"."""
        return self.__pydantic_extra__  # type: ignore[return-value]
