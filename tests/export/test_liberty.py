import gzip
import re

import numpy as np
import pytest

from pfm_hw.synth.liberty import FALL, RISE, CellLibrary
from pfm_spec.errors import InputError


def summary(library):
    def table(each):
        return [np.round(part, 9).tolist() for part in (each.slews, each.loads, each.values)]

    return {
        name: (
            cell.area_um2,
            {pin: np.round(loads, 9).tolist() for pin, loads in cell.loads.items()},
            [(arc.source, arc.source_edge, arc.edge, table(arc.delay), table(arc.slew)) for arc in cell.arcs],
            [(pin, edge, table(setup)) for pin, edge, setup in cell.setups],
        )
        for name, cell in library.cells.items()
    }


def test_reads_areas_loads_and_tables(liberty):
    library = CellLibrary([liberty])
    nand = library.cells["NAND"]
    assert (nand.area_um2, nand.loads, library.buffer) == (2, {"A": (2, 2), "B": (2, 2)}, "BUF")
    assert {(arc.source_edge, arc.edge) for arc in nand.arcs} == {(RISE, FALL), (FALL, RISE)}
    assert nand.arcs[0].delay.values.tolist() == [[0.022, 0.071], [0.071, 0.12]]
    assert [name for name, cell in library.cells.items() if cell.is_flip_flop] == ["DFF"]
    assert "NOR" not in CellLibrary([liberty], ["N?R"]).text


def in_other_units(text):
    def scaled(factor):
        return lambda found: re.sub(r"(?<![\w.])[0-9.]+", lambda n: repr(float(n[0]) * factor), found[0])

    text = re.sub(r"(values|index_1) \(.*?\)", scaled(1000), text, flags=re.DOTALL)
    text = re.sub(r"index_2 \(.*?\)|capacitance : [0-9.]+", scaled(0.001), text)
    return text.replace('"1ns"', '"1ps"').replace("(1, ff)", "(1.0,pF)")


def with_load_first(text):
    text = re.sub(r"(variable|index)_([12])", lambda found: f"{found[1]}_{3 - int(found[2])}", text)
    return re.sub(r'values \("(\S+), (\S+)", \\\n "(\S+), (\S+)"', r'values ("\1, \3", "\2, \4"', text)


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: re.sub(r"(cell|pin) \((\w+)\) ", r'\1("\2")\n', text),
        lambda text: text.replace(";\n", " /* { ; */\n").replace(" : ", ":"),
        in_other_units,
        with_load_first,
    ],
)
def test_spelling_changes_nothing(respell, liberty, liberty_text, tmp_path):
    (tmp_path / "other.lib").write_bytes(respell(liberty_text()).encode())
    assert summary(CellLibrary([tmp_path / "other.lib"])) == summary(CellLibrary([liberty]))


def test_a_folder_of_parts_is_one_library(liberty, liberty_text, tmp_path):
    folder = tmp_path / "a library"
    folder.mkdir()
    (folder / "LICENSE").write_text("not a library")
    (folder / "gates.LIB.gz").write_bytes(gzip.compress(liberty_text("INV", "BUF", "NAND", "NOR").encode()))
    # Its template has the other file's name, and another meaning.
    (folder / "registers.lib").write_text(with_load_first(liberty_text("DFF")))
    (tmp_path / "merged.lib").write_text(CellLibrary([folder]).text)
    assert summary(CellLibrary([tmp_path / "merged.lib"])) == summary(CellLibrary([liberty]))

    named_twice = CellLibrary([folder, folder / ".." / folder.name / "registers.lib"])
    assert summary(named_twice) == summary(CellLibrary([folder]))

    (folder / "slow_corner.lib").write_text(liberty_text("DFF"))
    with pytest.raises(InputError, match=r"DFF is also in .*registers\.lib; give one corner"):
        CellLibrary([folder])


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("absent.lib", None, "No such file"),
        ("a.lib", lambda text: "", "no library group"),
        ("a.lib", lambda text: "\x00\x01 binary", "a.lib:1: not Liberty syntax"),
        ("a.lib", lambda text: text.replace("time_unit :", "time_unit"), "a.lib:4: not Liberty syntax"),
        ("a.lib", lambda text: text[: text.index("area : 6")], "ends inside cell (DFF)"),
        ("a.lib", lambda text: "a () {" * 100, "nested more than"),
        ("a.lib", lambda text: text.replace("area : 6", "area : big"), "cell DFF"),
        ("a.lib", lambda text: text.replace('"1, 50"', '"1, 2, 50"'), "do not fit"),
        ("a.lib", lambda text: text.replace("1ns", "1h"), "unknown unit"),
        ("a.lib", lambda text: text.replace("ff (IQ", "latch (IQ"), "no flip-flop"),
        ("a.lib", lambda text: text.replace('function : "A"', 'function : "!A"'), "no buffer"),
    ],
)
def test_a_bad_library_exits_2_with_the_cause(name, damage, cause, liberty_text, pfm, tmp_path):
    if damage:
        (tmp_path / name).write_text(damage(liberty_text()))
    code, out, error = pfm("synth", "--liberty", tmp_path / name, "--netlist", tmp_path / "out.v", "--json")
    assert (code, out) == (2, "")
    assert name in error and cause in error
    assert not list(tmp_path.glob("*out.v"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--liberty", "."], "holds no .lib"),
        (["--fpga", "ice40"], "use xilinx or ecp5"),
        (["--fpga", "ecp5", "--liberty", "a.lib"], "not both"),
        (["a.lib"], "need --liberty"),
        (["--liberty", "a.lib", "--assume", "slew_ns=-1"], "slew_ns"),
        (["--liberty", "a.lib", "--assume", "speed=1"], "unknown key"),
    ],
)
def test_bad_options_exit_2(arguments, cause, pfm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, _, error = pfm("synth", *arguments)
    assert code == 2 and cause in error
