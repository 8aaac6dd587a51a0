"""The sequential parts of planning a product, compiled. ``schedule.py`` defines the terms.

A step's *needs* say which vector, or which scalar, each bank works on there; idle banks have NONE. Two steps
can use one register slot unless some bank needs different things of it. Results go into the last arguments.
"""

import numpy as np
from numpy.typing import NDArray

from pfm_spec.pim import RUN_LINES
from pfm_spec.support.jit import compiled, inner
from pfm_sw.kernels.pim_requests import Integers

NONE = -1
_CONFLICT = -1
_SETS_SEARCHED = 256  # the limit keeps planning linear in the matrix's size


@inner
def _shared(a: Integers, b: Integers) -> int:
    """The places where both need the same thing, or _CONFLICT if anywhere they need different things."""
    same = 0
    for index in range(len(a)):
        if a[index] != NONE and b[index] != NONE:
            if a[index] != b[index]:
                return _CONFLICT
            same += 1
    return same


@inner
def _merge(target: Integers, source: Integers) -> None:
    for index in range(len(target)):
        target[index] = max(target[index], source[index])


@inner
def _set_for(needs: Integers, sets: Integers, count: int, resident: int) -> int:
    """The latest set with some of these vectors, or one of the last ``resident`` with room, or a new one."""
    with_room = count
    for candidate in range(count - 1, max(count - _SETS_SEARCHED, 0) - 1, -1):
        same = _shared(sets[candidate], needs)
        if same > 0:
            return candidate
        if same == 0 and with_room == count and count - candidate <= resident:
            with_room = candidate
    return with_room


@compiled()
def form_vector_sets(
    needs: Integers,
    visits: Integers,
    panels: Integers,
    slots: int,
    set_of_step: Integers,
    sweep_of_set: Integers,
    sets: Integers,
) -> int:
    """Gather vectors into ``sets``, and sets into sweeps of at most ``slots``; return the number of sets.

    A row is opened once in each sweep that it has steps in. So a sweep starts with each panel, and within
    one, with a row where it can.
    """
    count = first_step = sweep = in_sweep = 0
    panel = NONE
    while first_step < len(visits):
        first_new, step = count, first_step
        while step < len(visits) and (visits[step], panels[step]) == (visits[first_step], panels[first_step]):
            chosen = _set_for(needs[step], sets, count, in_sweep)
            _merge(sets[chosen], needs[step])
            set_of_step[step] = chosen
            count += chosen == count
            step += 1
        row_joins_sweep = panels[first_step] == panel and in_sweep + count - first_new <= slots
        for new in range(first_new, count):
            if in_sweep == slots or (new == first_new and not row_joins_sweep):
                sweep, in_sweep, panel = sweep + 1, 0, panels[first_step]
            sweep_of_set[new] = sweep
            in_sweep += 1
        first_step = step
    return count


@compiled()
def take_turns(
    content_of_step: Integers, places: int, first_step: Integers, last_step: Integers, place: Integers,
    previous: Integers, following: Integers,
) -> None:  # fmt: skip
    """Each content gets the place that has been idle for longest when it is first needed."""
    for step, content in enumerate(content_of_step):
        last_step[content] = step
    holder, idle_after = np.full(places, NONE), np.full(places, NONE)
    for step, content in enumerate(content_of_step):
        if first_step[content] == NONE:
            chosen = idle_after.argmin()
            first_step[content], place[content], previous[content] = step, chosen, holder[chosen]
            if holder[chosen] != NONE:
                following[holder[chosen]] = content
            holder[chosen], idle_after[chosen] = content, last_step[content]


@compiled()
def assign_scalar_slots(
    needs: Integers,
    is_start: NDArray[np.bool_],
    buffer_slots: int,
    wants_fresh_buffer: NDArray[np.bool_],
    slot_of_step: Integers,
) -> None:
    """Give each step a scalar slot, and mark in ``is_start`` the further runs that limits force.

    Slots are numbered on from buffer to buffer. A run stays in one buffer, and its steps share a slot if they
    need the same scalars. A run with a step that ``wants_fresh_buffer`` starts one.
    """
    first = next_slot = 0
    while first < len(is_start):
        end, used = first, 0
        while end == first or (end < min(len(is_start), first + RUN_LINES) and not is_start[end]):
            slot = used
            for earlier in range(first, end):
                if _shared(needs[earlier], needs[end]) != _CONFLICT:
                    slot = slot_of_step[earlier]
            if slot == buffer_slots:
                break
            slot_of_step[end], used, end = slot, max(used, slot + 1), end + 1
        if next_slot % buffer_slots + used > buffer_slots or wants_fresh_buffer[first:end].any():
            next_slot += -next_slot % buffer_slots
        for step in range(first, end):
            slot_of_step[step] += next_slot
        is_start[first], first, next_slot = True, end, next_slot + used


@compiled()
def share_transfers(
    needs: Integers, contents: Integers, masks: Integers, ids: Integers, transfer_of: Integers
) -> int:
    """One transfer serves all banks whose ``needs[content, bank]`` do not conflict; return their number."""
    count = 0
    for content in range(needs.shape[0]):
        first = count
        for bank in range(needs.shape[1]):
            wanted = needs[content, bank]
            if _shared(wanted, wanted) == 0:  # nothing
                continue
            transfer = first
            while transfer < count and _shared(ids[transfer], wanted) == _CONFLICT:
                transfer += 1
            count += transfer == count
            _merge(ids[transfer], wanted)
            contents[transfer], transfer_of[content, bank] = content, transfer
            masks[transfer] |= 1 << bank
    return count
