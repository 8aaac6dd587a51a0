"""Compiling the RTL with LLVM, so that each pseudo-channel is one lane of a vector instruction.

``netlist`` reads Yosys's cells, ``layout`` places their state, ``schedule`` orders them, and ``writer``
turns them into one function. Nothing here knows what the controller does.
"""
