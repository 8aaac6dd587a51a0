"""The order of the columns in a DRAM row. The NPU cannot tell one from another, so PIM gets its choice.

A run of MACs covers consecutive columns. So columns that need the same operands should be neighbours, and
so should those of a partly filled row.
"""

from pfm_spec.device import LINE_BITS
from pfm_spec.mapping import Mapping
from pfm_sw.solver.subspace import Subspace


def with_tidy_columns(mapping: Mapping, width_bits: int) -> Mapping:
    """Every line keeps its bank and row, and the lines that share a PIM step still do."""
    location = mapping.geometry.location
    pc, column = (location.mask(name) << location.offsets[name] for name in ("pc", "column"))
    first, size = location.offsets["column"], location.size
    # Each vector is a change of PC and column, above the change that it makes to the new column's number.
    numbering, pcs, columns = Subspace(), Subspace(), Subspace()
    for image in mapping.images:
        if pcs.add(image & pc):
            numbering.add((image & (pc | column)) << size)

    def moves_in_matrix_row(change: int) -> bool:
        return bool(int(mapping.address_of(change)) >> LINE_BITS & (1 << width_bits) - 1)

    for change in sorted(range(0, column + 1, 1 << first), key=moves_in_matrix_row):
        if columns.add(change):
            numbering.add(change << size | 1 << first + len(columns.basis) - 1)
    images = (image & ~column | numbering.reduce((image & (pc | column)) << size) for image in mapping.images)
    return Mapping(mapping.geometry, tuple(images))
