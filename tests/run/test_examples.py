import runpy
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def run(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


@pytest.fixture(scope="module")
def distilgpt2():
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    except hub.errors.LocalEntryNotFoundError:
        pytest.skip("the Hugging Face hub cannot be reached")


@pytest.mark.parametrize(
    ("name", "last"),
    [
        ("allocation", "after freeing: 0 pages"),
        ("decode_attention", "512 tokens"),
        ("pim_operations", "sum of each"),
    ],
)
def test_an_example_that_checks_itself(name, last, monkeypatch, capsys):
    run(name, monkeypatch)
    assert capsys.readouterr().out.splitlines()[-1].startswith(last)


def test_real_matrix(distilgpt2, monkeypatch, capsys):
    run("real_matrix", monkeypatch)
    assert "The dispatcher chooses pim" in capsys.readouterr().out


def test_generate_distilgpt2(distilgpt2, monkeypatch):
    pytest.importorskip("transformers")
    done = run("generate_distilgpt2", monkeypatch, "4")
    assert done["generated"].tolist() == done["expected"].tolist()
    assert {(call.tokens > 1, call.device) for call in done["bridge"].calls} == {
        (True, "npu"),
        (False, "pim"),
    }


def test_own_policy(monkeypatch):
    rates = {
        name: system.tokens_per_second
        for name, system in run("own_policy", monkeypatch)["result"].systems.items()
    }
    assert rates["npu"] < rates["threshold"] < rates["pfm"]
