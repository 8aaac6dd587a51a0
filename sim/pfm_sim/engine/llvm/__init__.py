"""Compiling the RTL with LLVM, so that each pseudo-channel is one lane of a vector instruction.

``compiler`` runs these in turn, and ``engine`` caches and calls the result. None of them knows what the
controller does.

- ``netlist`` reads Yosys's cells, whose kinds and pins keep Yosys's names.
- ``layout`` gives the pins and all state a place in one block of bytes. An *address* is an offset in it.
- ``schedule`` orders a cycle's work, and finds what can be skipped.
- ``writer`` turns it into one function, with ``operands`` for the wiring, ``operators`` for the arithmetic
  and ``code`` for the instructions.
- ``machine`` compiles that for this processor, and loads it.
"""
