"""The element types that a tensor can have."""

from enum import IntEnum

from pfm_spec.errors import InputError


class DType(IntEnum):
    """The value is the type's code in a PIM instruction."""

    float16 = 0
    bfloat16 = 1
    int8 = 2
    int4 = 3

    @property
    def bits(self) -> int:
        return (16, 16, 8, 4)[self]

    @classmethod
    def parse(cls, given: object) -> "DType":
        """Takes a name, or one of NumPy's types, as in ``malloc(array.shape, array.dtype)``."""
        if isinstance(given, DType):
            return given
        name = str(getattr(given, "__name__", given))
        try:
            return cls[name.strip().lower()]
        except KeyError:
            raise InputError(f"unknown type {name!r}: use {', '.join(cls.__members__)}") from None
