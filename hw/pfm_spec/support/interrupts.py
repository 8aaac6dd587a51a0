"""Holding back Ctrl-C and SIGTERM while state is half changed."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STOPS = signal.SIGINT, signal.SIGTERM


@contextmanager
def uninterrupted() -> Iterator[None]:
    """The first signal takes effect when the block ends. A second one does not wait."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # Only a handler written in Python can raise an exception within the block.
    handlers = {int(stop): handler for stop in _STOPS if callable(handler := signal.getsignal(stop))}
    held: list[tuple[int, FrameType | None]] = []

    def restore() -> None:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)

    def hold(stop: int, frame: FrameType | None) -> None:
        held.append((stop, frame))
        restore()

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield
    finally:
        restore()
    for number, frame in held:
        handlers[number](number, frame)
