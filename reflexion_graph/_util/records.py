"""The base of every value that is stored as JSON."""

import threading
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from reflexion_graph.errors import invalid, unknown_name

_building = threading.RLock()


class Record(BaseModel):
    """An immutable value that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """pydantic builds a record on first use, which breaks if two threads do it at once."""
        with _building:
            return super().model_rebuild(**options)

    @model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, value: Any) -> Any:
        fields = cls.__pydantic_fields__
        if isinstance(value, dict) and not value.keys() <= fields.keys():
            raise unknown_name("key", next(key for key in value if key not in fields), fields)
        return value

    @classmethod
    def load(cls, value: Any) -> Self:
        """Validate plain data, or raise an `InputError` that names the cause."""
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            raise invalid(cls.__name__.lower(), error) from None

    def dump(self) -> dict[str, Any]:
        """The value as plain JSON data."""
        return self.model_dump(mode="json")

    def compact(self) -> dict[str, Any]:
        """Like `dump`, without the fields that hold their defaults."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return self.model_copy(update=changes)
