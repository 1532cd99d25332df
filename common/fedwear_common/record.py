"""The base of every typed value that is stored or sent."""

from typing import Self

import msgpack
from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """A record is immutable and validated, and has no unknown field or non-finite number."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb(self.model_dump())
        return packed

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Raises ValueError on anything but a packed record of this type."""
        return cls.model_validate(msgpack.unpackb(packed))

    def replace(self, **changes: object) -> Self:
        """Returns a copy with some fields changed, which is validated like any new record."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return self.model_validate(fields | changes)
