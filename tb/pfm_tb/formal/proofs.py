"""The proofs, and the small devices that they are made on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfm_spec.device import Device
from pfm_spec.device_file import override
from pfm_spec.presets import PRESETS
from pfm_tb.formal import (
    blocks,
    buffer,
    crossbars,
    front_end,
    progress,
    pseudo_channel,
    real_scheduler,
    scheduler,
)
from pfm_tb.formal.flow import Proved, prove
from pfm_tb.formal.harness import Harness

# Short distances, odd and even, each long enough that it needs its timer.
_SMALL = override(
    PRESETS["tiny"],
    {
        "name": "formal",
        "geometry": {"channels": 1, "banks_per_group": 1, "rows": 16, "row_bytes": 256, "page_bytes": 256},
        "timing": {
            "nCL": 2, "nCWL": 2, "nRCDRD": 5, "nRCDWR": 4, "nRP": 4, "nRAS": 7, "nRC": 11, "nWR": 2,
            "nCCDL": 4, "nCCDR": 3, "nRRDS": 3, "nRRDL": 5, "nFAW": 18, "nWTRS": 1, "nWTRL": 3, "nRTW": 4,
            "nRTPL": 4, "nRFC": 8, "nRFCpb": 6, "nRREFD": 5, "nREFI": 256,
        },
        "unit": {"nACC": 5, "nRED": 2},
        "controller": {"read_lines": 2, "write_lines": 2, "pim_queue": 2},
    },
)  # fmt: skip


def _with(**changes: dict[str, Any]) -> Device:
    return override(_SMALL, changes)


# A device file may not ask for so short a tREFI, which keeps the refresh debt within the solver's reach.
_HURRIED = _SMALL.model_copy(update={"timing": _SMALL.timing.model_copy(update={"nREFI": 16})})
# Nor for so few slots, which leave a port four tickets.
_FEW_TICKETS = _SMALL.model_copy(
    update={"controller": _SMALL.controller.model_copy(update={"read_lines": 1, "write_lines": 1})}
)
_HBM3 = override(
    _with(geometry={"ranks": 3}, timing={"nPPD": 2}, refresh={"set_per": "rank"}), {"standard": "hbm3"}
)
_LPDDR5 = override(
    _SMALL,
    {
        "standard": "lpddr5",
        "geometry": {"pseudo_channels": 1, "ranks": 1, "banks_per_group": 2},
        "timing": {"nRCDRD": 7, "nRCDWR": 7, "nRP": 5, "nRPab": 6, "nRAS": 10, "nRC": 16, "nPBR2PBR": 11}
        | {"nPPD": 2, "nAAD": 2, "nWCKPST": 1},
        "refresh": {"banks": 2},
    },
)


@dataclass(frozen=True)
class Proof:
    harness: type[Harness]
    device: Device = _SMALL
    depth: int | None = None  # in cycles; None for unbounded

    def run(self, folder: Path) -> Proved:
        return prove(self.harness(self.device), folder, self.depth)


PROOFS = {
    "commands": Proof(scheduler.Commands),
    "activates": Proof(scheduler.Activates, _with(geometry={"banks_per_group": 2})),
    "commands_hbm3": Proof(scheduler.CommandsInOneGroup, override(_HBM3, {"geometry": {"bank_groups": 1}})),
    "activates_hbm3": Proof(scheduler.Activates, _HBM3),
    "commands_lpddr5": Proof(scheduler.Commands, _LPDDR5),
    "activates_lpddr5": Proof(scheduler.Activates, _LPDDR5),
    "any_timing": Proof(scheduler.TrackersAtAnyTiming),
    "any_window": Proof(scheduler.ActivatesAtAnyTiming),
    "refresh_debt": Proof(blocks.RefreshDebt, _HURRIED),
    "queues": Proof(blocks.Queues),
    "whole_channel": Proof(pseudo_channel.WholeChannel, depth=20),
    "requests_leave": Proof(front_end.RequestsLeave),
    "tickets_settle": Proof(front_end.TicketsSettle, _FEW_TICKETS),
    "answers_keep_order": Proof(front_end.AnswersKeepOrder, _FEW_TICKETS),
    "lanes_keep_order": Proof(front_end.LanesKeepOrder),
    "offers_come": Proof(front_end.OffersCome),
    "offers_are_taken": Proof(front_end.OffersAreTaken, _with(geometry={"channels": 2})),
    "requests": Proof(pseudo_channel.RequestsProof, _with(unit={"nRED": 0})),
    "npu_keeps_requests": Proof(real_scheduler.NpuKeepsRequests),
    "pim_keeps_requests": Proof(real_scheduler.PimKeepsRequests),
    "npu_gets_on": Proof(progress.NpuGetsOn),
    "engines_get_on": Proof(progress.EnginesGetOn),
    "runs_start": Proof(progress.RunsStart),
    "answers_leave": Proof(front_end.AnswersLeave),
    "writes_get_a_turn": Proof(buffer.WritesGetATurn),
    "lane_keeps_words": Proof(buffer.LaneKeepsWords),
    "requests_get_in": Proof(crossbars.RequestsGetIn, _with(geometry={"channels": 4})),
    "answers_get_out": Proof(crossbars.AnswersGetOut, _with(geometry={"channels": 8})),
    "sides_take_turns": Proof(blocks.SidesTakeTurns),
}
