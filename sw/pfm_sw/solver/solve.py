"""Mappings by name, solved once and then kept in the process and on disk."""

from functools import cache
from pathlib import Path

from pfm_spec.device import Geometry
from pfm_spec.errors import InputError
from pfm_spec.mapping import Mapping, default_mapping
from pfm_spec.support.cache import remembered, source_digest
from pfm_spec.support.user_files import file_instead_of
from pfm_sw.solver import baselines, objective, paper
from pfm_sw.solver.columns import with_tidy_columns
from pfm_sw.solver.layout import from_roles
from pfm_sw.solver.mapping_file import read_mapping
from pfm_sw.solver.problem import Problem
from pfm_sw.solver.readings import weighted_readings
from pfm_sw.solver.search import improve

NAMES = ("solved", "paper", "paper-example", "facil", "ianus", "npu")
# All that a cached mapping depends on.
SOURCES = ("pfm_spec", "pfm_sw.bus", "pfm_sw.kernels", "pfm_sw.placement", "pfm_sw.solver")
MappingLike = str | Path | Mapping


def parse_choice(choice: MappingLike, geometry: Geometry) -> str | Mapping:
    """One of ``NAMES``, or the mapping that was given outright or in a file."""
    if isinstance(choice, Mapping):
        if choice.geometry != geometry:
            raise InputError("the mapping was made for a device of another geometry")
        return choice
    if isinstance(choice, str) and choice.strip().lower() in NAMES:
        return choice.strip().lower()
    return read_mapping(file_instead_of(NAMES, "mapping", str(choice)), geometry)


def candidates(problem: Problem, count: int) -> list[Mapping]:
    """The program's best ``count`` mappings, each improved by a search of its own."""
    starts = [from_roles(problem.device.geometry, roles) for roles in objective.program(problem).solve(count)]
    if problem.usage.kv_cache:  # it is only streamed, and its slabs must be alike, so the program is enough
        return starts
    found = (improve(problem, weighted_readings(problem), start, seed) for seed, start in enumerate(starts))
    return [with_tidy_columns(mapping, problem.width_bits) for mapping in found]


def solve_afresh(problem: Problem, name: str = "solved") -> Mapping:
    geometry = problem.device.geometry
    if name == "npu":
        return default_mapping(geometry)
    if name == "solved":
        return candidates(problem, 1)[0]
    if name == "paper":
        return baselines.best_of_the_papers_ties(problem)
    if name == "paper-example":
        return baselines.best_split(problem, [role.stream for role in paper.program(problem).solve()[0]])
    return baselines.best_split(problem, {"facil": baselines.facil, "ianus": baselines.ianus}[name](problem))


@cache
def solve(problem: Problem, name: str = "solved") -> Mapping:
    """The mapping that one of ``NAMES`` stands for."""
    inputs = source_digest(*SOURCES), repr(problem), name
    images = remembered("mappings", inputs, lambda: solve_afresh(problem, name).images)
    return Mapping(problem.device.geometry, tuple(images))
