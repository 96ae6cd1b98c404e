"""The Findings view, on a run with one fault of each kind."""

import contextlib
import re
import sqlite3

import numpy as np
import onnx
import pytest
from onnx import helper

from kprof import Tensor
from kprof.trace import text

pytestmark = pytest.mark.pilot

FAULTY = """
    @kprof.kernel
    def double(src, dst, tl):
        at = tl.program_id(0) * 256 * 4
        tl.store(dst + at, tl.load(src + at, shape=(256,), dtype="f32") * 2)  # [red]

    a, b = Tensor(np.ones(1000, np.float32)), Tensor.empty((1024,), "f32")
    try:
        double[4](a, b)
        b.numpy()
    except IndexError:
        pass
    try:
        (Tensor.empty((1 << 20, 1 << 16), "f32") + 1).realize()
    except kprof.OutOfMemory:
        pass
    kprof.Queue("compute").wait(kprof.Signal("[/ready]"), 1).submit()
    kprof.synchronize()
"""


async def test_each_finding_is_listed_explained_and_gone_to(debug, recorded):
    async with debug(recorded(FAULTY), size=(180, 26)) as ui:
        findings = ui.trace.findings
        assert [finding.kind for finding in findings] == ["out-of-bounds", "out-of-memory", "deadlock"]
        for finding in findings:
            await ui.press("7")
            where = ui.trace.finding_locations(finding)[0]
            kernel = "1 double" if finding.launch_id else "–"
            listed = f"› ✗ error {finding.kind} {text.duration(finding.time_ps)} {kernel} {where}"
            assert ui.row("FindingsPane", "›").startswith(listed)
            assert " ".join(finding.message.split()) in " ".join(ui.text("ExplanationPane").replace("│", "").split())
            code = ui.trace.file_text(where.file).splitlines()[where.line - 1]
            assert ui.row("ExcerptsPane", f"{where.line} ▶") == " ".join(f"{where.line} ▶ {code}".split())

            await ui.press("enter")
            assert ui.cursor[1] == finding.time_ps - bool(finding.launch_id)
            assert str(where) in ui.text("StepView SourcePane")
            await ui.press("7", "down")

        assert "script failed" in ui.row("FindingsPane", "›") and "kprof.Deadlock" in ui.row("FindingsPane", "›")
        assert "Traceback (most recent call last):" in ui.text("ExplanationPane")
        assert ui.row("ExcerptsPane", "▶") == "18 ▶ kprof.synchronize()"

        for key, kind in (("home", "out-of-bounds"), ("pagedown", "script failed"), ("up", "deadlock")):
            await ui.press(key)
            assert kind in ui.row("FindingsPane", "›")
        await ui.pilot.click("FindingsPane", offset=(10, 2))
        assert "out-of-bounds" in ui.text("ExplanationPane")
        await ui.press("C")  # from the deadlock, back to the finding before it
        assert "out-of-memory" in ui.row("FindingsPane", "›") and "out-of-memory" in ui.text("ExplanationPane")
        await ui.pilot.double_click("FindingsPane", offset=(10, 5))
        await ui.pilot.pause()
        assert ui.cursor[1] == ui.trace.time_ps


async def test_a_clean_run_says_what_was_looked_for(debug, capture):
    with capture() as run:
        (Tensor(np.ones(4, np.float32)) * 2).realize()
    async with debug(run.path, size=(80, 24)) as ui:
        await ui.press("7", "down", "enter")
        assert all(words in ui.text("FindingsPane") for words in ("✓ No findings.", "out-of-bounds", "deadlock"))


async def test_findings_are_listed_by_time_and_not_as_they_were_recorded(debug, recorded):
    path = recorded(FAULTY)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE findings SET id = 4 WHERE id = 1")
        db.execute("UPDATE findings SET id = id - 1, time_ps = time_ps + (id != 4)")
    async with debug(path, size=(180, 26)) as ui:
        assert ui.trace.findings[-1].kind == "out-of-bounds"
        await ui.press("7")
        listed = re.findall(r"error +(\S+)", ui.text("FindingsPane"))
        assert listed == ["out-of-bounds", "out-of-memory", "deadlock", "script"]
        await ui.press("end", "c")
        assert "out-of-bounds" in ui.row("FindingsPane", "›")


async def test_a_model_file_is_not_called_a_script(debug, cli, tmp_path):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "g", [x], [y])
    onnx.save(helper.make_model(graph), tmp_path / "m.onnx")
    cli("run", "m.onnx")
    async with debug(tmp_path / "m.kprof", size=(160, 40)) as ui:
        for keys, said in (("1", "model file"), ("!", "model has ended"), ("7", "model failed"), ("?", "the model")):
            await ui.press(keys)
            assert said in ui.text() and "script" not in ui.text()
