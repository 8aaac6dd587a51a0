"""A hash of when everything happened, to tell whether two runs agree cycle for cycle."""

import hashlib

from pfm_spec.timing_rules import ACTIVATES, ON_CELLS
from pfm_tb.checks.transactions import DramCommand, Listener, Request, Response


class Fingerprint(Listener):
    """Covers the cycle of each command, accepted request and response. The scoreboard checks their data."""

    def __init__(self) -> None:
        self.hash, self._cycle = hashlib.sha256(), 0

    def _add(self, *values: int) -> None:
        self.hash.update(b" %d" * (1 + len(values)) % (self._cycle, *values) + b"\n")

    def on_command(self, command: DramCommand) -> None:
        has_place = command.command in ACTIVATES or command.command in ON_CELLS
        self._add(command.pc, command.command, command.banks, command.place * has_place)

    def on_request(self, port: int, request: Request) -> None:
        self._add(port, request.tag)

    def on_response(self, port: int, request: Request, response: Response) -> None:
        self._add(port, response.tag, response.status)

    def on_cycle_end(self, request_stalled: bool, response_stalled: bool) -> None:
        self._cycle += 1
