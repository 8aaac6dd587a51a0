"""Every call that changes state finishes or changes nothing, at whichever line it is stopped."""

import itertools
import signal
import sys
from contextlib import suppress

import numpy as np
import pytest

from pfm_sim import Machine
from pfm_sim.kv_cache import PagedCache
from pfm_sim.run import run_tensor
from pfm_spec.errors import InputError
from pfm_spec.support.interrupts import uninterrupted

WATCHED = ("pfm_sw/runtime", "pfm_sw/memory", "pfm_sim/kv_cache")
RNG = np.random.default_rng(0)
OLD, NEW = RNG.normal(size=(2, 2, 70, 2, 64)).astype(np.float16)
MATRIX = OLD[0, :, 0]


def stop_at(place, call, stop):
    """Call ``stop`` at the ``place``-th new line that the watched code reaches. Returns whether it did."""
    seen = set()

    def trace(frame, event, _):
        if not any(part in frame.f_code.co_filename for part in WATCHED):
            return None
        line = frame.f_code, frame.f_lineno
        if event == "line" and line not in seen:
            seen.add(line)
            if len(seen) == place:
                sys.settrace(None)
                stop()
        return trace

    sys.settrace(trace)
    try:
        with suppress(KeyboardInterrupt):
            call()
    finally:
        sys.settrace(None)
    return len(seen) >= place


def throw():
    raise KeyboardInterrupt


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def contents(cache):
    with suppress(InputError):
        cache.restore("chat")
    return np.stack(cache.read("chat")) if "chat" in cache.sequences else OLD[:, :0]


CALLS = {
    "append": (lambda cache: cache.append("chat", *NEW), np.concatenate([OLD, NEW], axis=1)),
    "evict": (lambda cache: cache.evict("chat", [0, 4]), OLD),
    "restore": (lambda cache: cache.restore("chat"), OLD),
    "release": (lambda cache: cache.release("chat"), OLD[:, :0]),
}


@pytest.fixture
def machine(small_npu):
    return Machine(
        "tiny", npu=small_npu.model_copy(update={"stacks": 2, "queued_launch_us": 0.0}), phases=False
    )


def is_empty(machine):
    return not any(each.statistics().allocations or each.statistics().pages for each in machine.allocators)


@pytest.mark.parametrize(("stop", "stride"), [(throw, 1), (ctrl_c, 7)])
@pytest.mark.parametrize("name", CALLS)
def test_the_cache(machine, name, stop, stride):
    (call, finished), cache = CALLS[name], PagedCache(machine, 2, 64, "float16")
    for place in itertools.count(1, stride):
        cache.append("secret", *np.full_like(OLD, 7))
        cache.append("chat", *OLD)
        cache.release("secret")
        if name == "restore":
            cache.evict("chat", [1, 4])
        was_stopped = stop_at(place, lambda: call(cache), stop)
        found = contents(cache)
        assert np.array_equal(found, OLD) or np.array_equal(found, finished), place
        for sequence in cache.sequences:
            cache.release(sequence)
        assert is_empty(machine) and not any(pool.blocks_in_use for pool in cache.pools), place
        if not was_stopped:
            assert place > 20 and np.array_equal(found, finished)
            break


@pytest.mark.parametrize(("stop", "stride"), [(throw, 1), (ctrl_c, 7)])
@pytest.mark.parametrize("name", ["write", "free", "relu"])
def test_tensors(machine, name, stop, stride):
    for place in itertools.count(1, stride):
        secret = machine.malloc(MATRIX.shape, "float16", stack=0)
        secret.write(np.full_like(MATRIX, 7))
        secret.free()
        tensor = machine.malloc(MATRIX.shape, "float16", stack=None if name == "free" else 0)
        calls = {
            "write": lambda tensor=tensor: tensor.write(MATRIX),
            "free": tensor.free,
            "relu": lambda tensor=tensor: machine.launch("relu", tensor, out=tensor, device="pim"),
        }
        was_stopped = stop_at(place, calls[name], stop)
        if not tensor.is_freed:
            found = tensor.read()
            assert not found.any() or np.array_equal(found, MATRIX), place
            tensor.free()
        assert is_empty(machine), place
        if not was_stopped:
            assert place > 20
            break


def test_the_allocator(machine):
    kept, allocator = machine.malloc((70, 200), "int8"), machine.allocators[0]
    kept.write(values := RNG.integers(-99, 99, kept.shape))
    before, made = allocator.statistics(), []
    for place in itertools.count(1):
        was_stopped = stop_at(place, lambda: made.append(machine.malloc((700, 456), "int8")), throw)
        assert made or allocator.statistics() == before, place
        if not was_stopped:
            break
    made[0].write(np.ones(made[0].shape))
    assert place > 50 and np.array_equal(kept.read(), values)


@pytest.mark.parametrize("sent", list(itertools.product([signal.SIGINT, signal.SIGTERM], repeat=2)))
def test_the_first_signal_waits_for_the_blocks_end_and_the_second_does_not(sent):
    def note(number, _):
        handled.append(number)

    handled, before = [], {number: signal.signal(number, note) for number in set(sent)}
    try:
        with uninterrupted(), uninterrupted():
            signal.raise_signal(sent[0])
            assert not handled
        assert handled == [sent[0]]
        with uninterrupted():
            for number in sent:
                signal.raise_signal(number)
            assert handled == list(sent)
        assert all(signal.getsignal(number) is note for number in sent)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def test_a_stopped_run_simulates_no_further_and_its_tensor_goes_at_the_next_wait(tiny):
    def stop(done, total):
        if done < total and not stopped_at:
            stopped_at.append(tiny.engine.cycle)
            throw()

    stopped_at, tiny.engine.on_progress = [], stop
    with pytest.raises(KeyboardInterrupt):
        run_tensor(tiny, np.ones((1024, 1024)), np.ones(1024), "float16")
    assert stopped_at == [tiny.engine.cycle] and not is_empty(tiny)
    tiny.wait()
    assert is_empty(tiny)
