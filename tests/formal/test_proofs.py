"""The proofs hold, and the flow can tell when one does not."""

from contextlib import nullcontext
from pathlib import Path

import pytest
from amaranth import Signal

from pfm_hw.assertions import always, with_assertions
from pfm_hw.export.verilog import to_rtlil
from pfm_hw.lib.fifo import Fifo
from pfm_spec.errors import CheckError
from pfm_spec.presets import PRESETS
from pfm_tb.formal.flow import prove
from pfm_tb.formal.harness import Harness, free, waits_for_rounds
from pfm_tb.formal.proofs import PROOFS

LONG = ("commands", "npu_gets_on", "engines_get_on", "runs_start", "whole_channel")
EVERY_PROOF = [
    pytest.param(name, marks=[pytest.mark.thorough] * (name.startswith(LONG) or name == "requests"))
    for name in PROOFS
]


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY_PROOF)
def test_proof(name, tmp_path):
    proved = PROOFS[name].run(tmp_path)
    assert proved.assertions
    assert proved.depth is None or name == "whole_channel"


def counter(never, reaches, inductive=False):
    class Counter(Harness):
        by_induction = inductive

        def build(self, m):
            count = Signal(3)
            m.d.sync += count.eq((count + free(m, "counts")) % 6)
            always(m, "stays_in_range", count != never, count == reaches)

    return Counter(PRESETS["tiny"])


@pytest.mark.slow
def test_a_false_assertion_is_named_with_its_trace(tmp_path):
    with pytest.raises(CheckError, match=r"(?s)trace.vcd.*stays_in_range"):
        prove(counter(never=5, reaches=4), tmp_path)
    assert Path(tmp_path, "prove/engine_0/trace.vcd").is_file()


@pytest.mark.slow
@pytest.mark.parametrize("never", [0, 5], ids=["at reset", "beyond the first cycles"])
def test_induction_proves_no_false_assertion(never, tmp_path):
    with pytest.raises(CheckError, match="is not proved"):
        prove(counter(never, reaches=4, inductive=True), tmp_path)


@pytest.mark.slow
def test_a_cover_out_of_reach_fails_the_proof(tmp_path):
    with pytest.raises(CheckError, match="no trace reaches stays_in_range"):
        prove(counter(never=6, reaches=7), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("remembers", [True, False])
def test_a_wait_in_rounds_is_bounded_only_if_its_promises_need_not_coincide(remembers, tmp_path):
    class TwoPromises(Harness):
        def build(self, m):
            first, second, had_first = free(m, "first"), free(m, "second"), Signal()
            ends = second & (first | had_first & remembers)
            m.d.sync += had_first.eq((had_first | first) & ~ends)
            waits_for_rounds(m, "it_ends", ~ends, 2, first, second)

    with nullcontext() if remembers else pytest.raises(CheckError, match="it_ends"):
        assert prove(TwoPromises(PRESETS["tiny"]), tmp_path).assertions


def test_assertions_exist_only_when_asked_for():
    with with_assertions():
        assert "never_overflows" in to_rtlil(Fifo(2, 1))
    assert "$check" not in to_rtlil(Fifo(2, 1))
