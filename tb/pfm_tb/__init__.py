"""The verification kit: cocotb components, checks, testbenches, proofs and mutation."""

from importlib.util import find_spec

from pfm_tb import engines
from pfm_tb.bench import Bench
from pfm_tb.checks.transactions import Request, Response
from pfm_tb.runner import run
from pfm_tb.settings import Settings

__all__ = ["Bench", "Request", "Response", "Settings", "engines", "run"]

# The proofs, the mutants and a ``Bench`` on ``engines`` work without the extra [tb].
if find_spec("cocotb"):
    from pfm_tb.agents.components import Checker, HbmPim
    from pfm_tb.agents.drivers import RegisterDriver, RequestDriver
    from pfm_tb.agents.engine import run_software
    from pfm_tb.agents.link import reset

    __all__ += ["Checker", "HbmPim", "RegisterDriver", "RequestDriver", "reset", "run_software"]
