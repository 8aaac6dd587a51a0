"""Named bit fields, packed from the least significant bit up."""

from typing import Any, TypeVar

Whole = TypeVar("Whole")  # an integer, or a NumPy array of them


def log2(value: int) -> int:
    """Bits that index ``value`` things."""
    return (value - 1).bit_length()


def ceil_div(numerator: Whole, denominator: Any) -> Whole:
    return -(-numerator // denominator)  # type: ignore[operator, no-any-return]


class BitFields:
    """A word's layout. Packing and unpacking work on integers and on NumPy integer arrays."""

    def __init__(self, **widths: int) -> None:
        self.widths = widths
        self.offsets: dict[str, int] = {}
        self.size = 0
        for name, width in widths.items():
            self.offsets[name] = self.size
            self.size += width

    def mask(self, name: str) -> int:
        return (1 << self.widths[name]) - 1

    def pack(self, **values: Any) -> Any:
        return sum(value << self.offsets[name] for name, value in values.items())

    def get(self, word: Any, name: str) -> Any:
        return (word >> self.offsets[name]) & self.mask(name)

    def unpack(self, word: Any) -> dict[str, Any]:
        return {name: self.get(word, name) for name in self.widths}
