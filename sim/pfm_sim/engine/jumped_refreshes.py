"""The refreshes that the RTL's counter missed while idle time was jumped."""

from pfm_spec.registers import COUNTER_BITS, WORD_BITS, WORD_BYTES, Event, counter_offset

_LOW_WORD = counter_offset(Event.bank_refreshes.name)


class JumpedRefreshes:
    def __init__(self) -> None:
        self.count = 0
        self._low = 0  # as last read; software reads it first, and it decides the carry

    def added_to(self, offset: int, word: int) -> int:
        """What a register would have held without the jumps."""
        if offset == _LOW_WORD:
            self._low = word
            return (word + self.count) % (1 << WORD_BITS)
        if offset == _LOW_WORD + WORD_BYTES:
            return ((word << WORD_BITS | self._low) + self.count) % (1 << COUNTER_BITS) >> WORD_BITS
        return word
