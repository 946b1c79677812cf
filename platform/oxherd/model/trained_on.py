"""Which images a model has learnt from, so that it is never scored on them."""

import base64
from collections.abc import Iterable

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from oxherd.data.images.identity import BYTES, Identities, as_identities


class TrainedOn(BaseModel):
    model_config = ConfigDict(frozen=True)

    is_complete: bool = True
    """False if an ancestor's images could not be told."""
    identities: str = Field(default="", repr=False)
    """Of the model's own training images and its ancestors', in base64."""

    @classmethod
    def of(cls, identities: Identities, is_complete: bool = True) -> "TrainedOn":
        distinct = np.unique(np.ascontiguousarray(identities).view(f"V{BYTES}"))
        return cls(is_complete=is_complete, identities=base64.b64encode(distinct.tobytes()).decode())

    @classmethod
    def union(cls, records: Iterable["TrainedOn"]) -> "TrainedOn":
        records = [cls(), *records]
        return cls.of(np.concatenate([r.images for r in records]), all(r.is_complete for r in records))

    @property
    def images(self) -> Identities:
        return as_identities(base64.b64decode(self.identities))

    @field_validator("identities")
    @classmethod
    def _holds_whole_identities(cls, text: str) -> str:
        as_identities(base64.b64decode(text, validate=True))
        return text
