"""Stopping a run from within, at a chosen cycle."""

from pfm_tb.checks.transactions import Listener


class Alarm(Listener):
    """Raises ``error`` once ``cycles`` more have ended."""

    def __init__(self, cycles: int, error: Exception) -> None:
        self._left, self._error = cycles, error

    def on_cycle_end(self, request_stalled: bool, response_stalled: bool) -> None:
        self._left -= 1
        if not self._left:
            raise self._error
