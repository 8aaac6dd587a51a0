import json
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def shared_data():
    """Third-party reference data, which is not part of the project."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data (../shared/data) is absent")
    return folder


@pytest.fixture
def pfm(capsys, monkeypatch):
    """Run the command in this process; return its exit code, standard output and standard error."""
    from pfm_sim.cli.main import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["pfm", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return (exit_info.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def pfm_json(pfm):
    """What the command prints with ``--json``. It must succeed."""

    def run(*arguments):
        code, out, err = pfm(*arguments, "--json")
        assert code == 0, err
        return json.loads(out)

    return run


@pytest.fixture
def tiny():
    from pfm_sim import System

    with System("tiny") as system:
        yield system


@pytest.fixture(scope="session")
def random_mapping():
    from pfm_tb.scenarios.traffic import random_mapping

    return random_mapping
