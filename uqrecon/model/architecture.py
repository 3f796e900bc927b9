"""The numbers that fix a network's shape. A checkpoint stores them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

Width = Annotated[int, Field(ge=4, le=1024)]
Widths = Annotated[tuple[Width, ...], Field(min_length=1, max_length=3)]


class Architecture(BaseModel):
    """A new field's default must be what networks had before the field existed.

    Attributes:
        channels: The state's: 1 for a real image, and 2 for each complex one.
        correction_limit: The most that a stage's network may move a pixel. With it, the stages can't diverge.
        finishing: Whether the last block sees the image that the state and the data give together.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    channels: Literal[1, 2, 4] = 1
    denoiser: str = "split"  # or plain, or the module:Class of a user's own
    stages: int = Field(10, ge=1, le=64)
    varied_stages: int = Field(2, ge=1)
    widths: tuple[Width, ...] = (32,)
    residual_width: Width = 16
    error_widths: Widths = (16, 32, 32)
    spread: float = Field(0.1, gt=0, le=1)
    correction_limit: float | None = Field(None, gt=0)
    finishing: bool = False

    @model_validator(mode="before")
    @classmethod
    def plain_widths(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"widths": (16, 32, 64, 128)} | values if values.get("denoiser") == "plain" else values

    @model_validator(mode="after")
    def fits(self) -> Self:
        levels = 4 if self.denoiser == "plain" else 3
        if not 1 <= len(self.widths) <= levels:
            raise ValueError(f"widths takes 1 to {levels} levels")
        if self.varied_stages > self.stages:
            raise ValueError("varied_stages can't exceed stages")
        return self
