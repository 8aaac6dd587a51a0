"""Whole-model inference, composed from RTL measurements and a model of the NPU."""

from pfm_sim.llm.requests import Requests, read_requests
from pfm_sim.llm.results import LlmResult, SystemResult
from pfm_sim.llm.simulation import simulate
from pfm_sim.llm.systems import Design
from pfm_sim.llm.timeline import write_timeline

__all__ = ["Design", "LlmResult", "Requests", "SystemResult", "read_requests", "simulate", "write_timeline"]
