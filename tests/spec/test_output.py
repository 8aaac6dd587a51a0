import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from pfm_sim import System
from pfm_sim.stack import Stack
from pfm_sim.trace import replay_trace
from pfm_spec.errors import InputError
from pfm_spec.support.output import check_writable, whole_file


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), whole_file(path) as partial:
        partial.write_text("half")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_two_writers_in_one_process_do_not_mix(tmp_path):
    path = tmp_path / "out.txt"
    with whole_file(path) as outer:
        outer.write_text("outer")
        with whole_file(path) as inner:
            inner.write_text("inner")
    assert path.read_text() == "outer"


def test_a_link_is_written_through(tmp_path):
    link = tmp_path / "latest.txt"
    link.symlink_to("out.txt")
    with whole_file(link) as partial:
        partial.write_text("new")
    assert link.is_symlink() and (tmp_path / "out.txt").read_text() == "new"


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_only_a_plain_file_is_ever_replaced(tmp_path, make):
    make(tmp_path / "out")
    with pytest.raises(InputError, match="not a file"):
        check_writable(tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_command_leaves_no_file(tmp_path, tiny, stop):
    arguments = "run", "--device", "tiny", "--shape", "2048x2048", "--tokens", "400", "--commands", "c.csv"
    with subprocess.Popen([sys.executable, "-m", "pfm_sim", *arguments], cwd=tmp_path) as process:
        while not any(file.stat().st_size for file in tmp_path.iterdir()) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(stop)
    assert (process.returncode, list(tmp_path.iterdir())) == (128 + stop, [])


@pytest.mark.parametrize(
    ("causes", "code", "message"),
    [
        ([signal.SIGINT], 130, ""),
        ([signal.SIGTERM], 143, ""),
        ([signal.SIGINT, signal.SIGINT], 130, ""),
        ([signal.SIGINT, signal.SIGTERM], 143, ""),
        ([MemoryError()], 2, "ran out of memory"),
        ([OSError("the disk is full")], 2, "the disk is full"),
    ],
)
def test_what_stops_a_command_within_a_cycle_is_what_it_reports(
    pfm, tmp_path, monkeypatch, causes, code, message
):
    def attend(stack):
        for cause in causes:
            if isinstance(cause, Exception):
                raise cause
            signal.raise_signal(cause)
        undisturbed(stack)

    undisturbed = Stack.attend
    monkeypatch.setattr(Stack, "attend", attend)
    found, _, err = pfm("run", "--device", "tiny", "--shape", "2048x2048", "--commands", tmp_path / "c.csv")
    assert (found, list(tmp_path.iterdir())) == (code, []) and message in err


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    texts = {
        "trace": "LD 0",
        "device.toml": 'preset = "tiny"',
        "energy.toml": "tsv = 1",
        "model/config.json": "{}",
        "requests.csv": "timestamp,input_length,output_length\n0,1,1",
        "grid.toml": 'command = "trace"\n[options]\nfile = "trace"',
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    np.save("w.npy", np.ones((64, 64)))
    (tmp_path / "link.png").symlink_to("device.toml")


@pytest.mark.parametrize(
    "line",
    [
        "trace trace --commands trace",
        "trace trace --report model/../trace",
        "trace trace --commands out --report out",
        "run --weights w.npy --save w.npy",
        "run --shape 64x64 --input w.npy --waves w.npy",
        "run --energy energy.toml --report energy.toml",
        "run --commands out --waves ./out",
        "attention --device device.toml --commands device.toml",
        "map model --save model/config.json",
        "map --shape 8x8 --device device.toml --picture link.png",
        "llm gpt2 --requests requests.csv --timeline requests.csv",
        "reproduce --device device.toml --plot link.png",
        "synth --device device.toml --netlist device.toml",
        "sweep grid.toml --report grid.toml",
        "sweep grid.toml --report trace",
        "sweep grid.toml --report grid.csv",
    ],
)
def test_no_command_replaces_an_input_or_another_output(pfm, inputs, tmp_path, line):
    def files():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    before = files()
    code, _, err = pfm(*line.split())
    assert (code, "would replace" in err, files()) == (2, True, before)


def test_nor_does_a_system_log_its_commands_over_the_trace_that_it_replays(inputs, tmp_path):
    with pytest.raises(InputError, match="would replace"), System("tiny", commands="trace") as system:
        replay_trace(system, "trace")
    assert (tmp_path / "trace").read_text() == "LD 0"
