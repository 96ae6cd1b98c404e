import contextlib
import re
import sqlite3

import pytest
from textual import events

from kprof.trace import schema
from kprof.trace.spans import Kind
from kprof.trace.text import parse_time
from kprof.trace.tracks import rows
from kprof.trace.tracks.window import Window
from kprof.tui.cursor import exact_time
from kprof.tui.timeline.axis import ruler

pytestmark = pytest.mark.pilot


def pane(ui):
    return ui.app.screen.query_one("TracksPane")


def window(ui):
    return pane(ui).sheet.window


def place(ui, name, time_ps):
    """Where an instant of a track lies in the pane, border included."""
    y = next(y for y, row in enumerate(ui.text("TracksPane").splitlines()) if re.match(rf"│[› ▸▾]+{name} ", row))
    return 1 + pane(ui).margin + window(ui).column(time_ps), y


async def choose(ui, name):
    await ui.pilot.click("TracksPane", (6, place(ui, name, 0)[1]))


async def test_keys_and_the_mouse_zoom_and_pan_and_the_window_follows_the_cursor(debug, demo):
    async with debug(demo("pipeline")) as ui:
        await ui.press("2")
        run, kernel = window(ui), ui.trace.kernel(1)
        assert (run.start_ps, run.end_ps) == (0, ui.trace.time_ps + 1)
        column = ui.text("TracksPane").splitlines()[3].index("▼")
        await ui.press("+", "+", "+", "-")
        assert abs(window(ui).span_ps - run.span_ps / 4) < 3
        assert ui.text("TracksPane").splitlines()[3].index("▼") == column
        assert re.search(r"run .*\[.*\]", ui.text("TracksPane"))
        before = window(ui)
        await ui.press("shift+right", "left")
        assert window(ui).start_ps - before.start_ps == before.span_ps - round(before.span_ps / 5)
        await ui.press("right", "shift+left")
        assert window(ui) == before

        await ui.press("k")
        assert window(ui).start_ps < kernel.start_ps < kernel.end_ps < window(ui).end_ps
        assert window(ui).span_ps < 1.2 * kernel.duration_ps
        await ui.press("G")
        assert window(ui).start_ps < ui.cursor[1] < window(ui).end_ps
        await ui.press("0")
        assert window(ui) == run

        x, y = place(ui, "Host", run.span_ps // 3)
        await ui.pilot._post_mouse_events([events.MouseScrollUp], "TracksPane", (x, y), times=3)
        assert window(ui).span_ps < run.span_ps / 3
        assert place(ui, "Host", run.time_ps(x - 1 - pane(ui).margin + 0.5)) == (x, y)
        before, cursor = window(ui), ui.cursor
        await ui.pilot.mouse_down("TracksPane", (x, y))
        await ui.pilot.hover("TracksPane", (x - 10, y))
        await ui.pilot.mouse_up("TracksPane", (x - 10, y))
        assert (window(ui).start_ps, ui.cursor) == (before.time_ps(10), cursor)
        await ui.pilot.click("TracksPane", (pane(ui).margin + run.columns, 1))
        assert window(ui).end_ps == run.end_ps


async def test_a_track_is_walked_and_a_wait_leads_to_its_signal_and_back(debug, demo):
    async with debug(demo("pipeline")) as ui:
        await ui.press("2")
        own = "WHERE queue_id = (SELECT id FROM queues WHERE name = 'worker') ORDER BY id"
        commands = ui.trace.rows(schema.Command, own)
        wait = commands[0]
        await ui.pilot.click("TracksPane", place(ui, "worker", (wait.start_ps + wait.end_ps) // 2))
        clicked = ui.cursor
        assert wait.start_ps < clicked[1] < wait.end_ps
        assert "Released when queue upload set loaded = 1." in ui.text("DetailPane")
        assert str(ui.trace.location(wait.source_id)) in ui.text("DetailPane")
        await ui.press("enter")
        assert ui.cursor[1] == ui.trace.row(schema.SignalChange, wait.released_by).time_ps
        assert ui.row("TracksPane", "›").startswith("› upload")
        assert "signal loaded = 1" in ui.text("DetailPane")
        await ui.press("escape")
        assert (ui.cursor, pane(ui).track.name) == (clicked, "worker")

        await ui.press("[")
        assert "There is nothing earlier" in ui.text()
        for command in commands[1:4]:
            await ui.press("]")
            assert ui.cursor[1] == command.start_ps
            assert command.name in ui.text("DetailPane")
        await ui.press("[", "f")
        assert window(ui).start_ps < commands[2].start_ps < commands[2].end_ps < window(ui).end_ps < commands[6].end_ps
        await ui.press("enter")
        assert (ui.app.debugger.view.TITLE, ui.cursor[0]) == ("Kernel", 1)


async def test_groups_open_down_to_one_command_of_one_engine(debug, demo):
    async with debug(demo("attention"), size=(200, 60)) as ui:
        await ui.press("2", "end", "enter", "pagedown", "up", "up")
        assert pane(ui).track.name == "gemm"
        await ui.press("[", "f")
        spans = ui.trace.detail(ui.trace.kernel(1))
        gemms = spans[(spans["kind"] == Kind.GEMM) & (spans["pe"] == 15)]
        gemm = gemms[gemms["end_ps"] <= ui.trace.kernel(1).middle_ps][-1]
        assert ui.cursor[1] == gemm["start_ps"]
        for fact in ("pe15 gemm", "{m}×{k}×{n}".format(**{name: gemm[name] for name in "mkn"})):
            assert fact in ui.text("DetailPane")
        assert exact_time(int(gemm["end_ps"])) in ui.text("DetailPane")
        assert "▶ gemm" in ui.row("TracksPane", "›")
        await ui.press("pageup", "home")
        await choose(ui, "PEs")
        assert "pe0" not in ui.text("TracksPane")
        for size in ((80, 24), (30, 12), (9, 9), (3, 3)):
            await ui.pilot.resize_terminal(*size)
            await ui.press("k", "down")


async def test_findings_are_marked_and_names_are_text_in_a_run_that_was_killed(debug, own_copy):
    path = own_copy("pipeline")
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE launches SET name = '[b]漢字\x1b', end_ps = NULL WHERE id = 6")
        db.execute("UPDATE commands SET end_ps = NULL WHERE id = (SELECT command_id FROM launches WHERE id = 6)")
        db.execute("DELETE FROM commands WHERE id > (SELECT command_id FROM launches WHERE id = 6)")
        for table in ("signal_changes", "copies", "accesses", "samples"):
            db.execute(f"DELETE FROM {table} WHERE command_id NOT IN (SELECT id FROM commands)")
        db.execute("INSERT INTO findings VALUES (1, 'race', 'error', 'two writers', 5e7, NULL, '[]', 0, '', NULL)")
    async with debug(path) as ui:
        await ui.press("2")
        x, y = place(ui, "Findings", 50_000_000)
        shown = ui.text("TracksPane").splitlines()
        assert shown[1][x] == shown[3][x] == shown[y][x] == "✗"
        await ui.press("G", "k")
        assert "[b]漢字\\x1b" in ui.row("TracksPane", "›")
        assert "has not ended" in ui.text("DetailPane")
        await ui.press("home", "[")
        assert (ui.cursor[1], ui.row("DetailPane", "race")) == (50_000_000, "race two writers")


async def test_a_window_that_holds_too_much_is_summed_in_the_background_and_says_so(debug, demo, monkeypatch):
    monkeypatch.setattr(rows, "MOST_ROWS", 8)
    async with debug(demo("transformer")) as ui:
        await ui.press("2")
        await ui.until("≈ averaged")
        shown = ui.text("TracksPane").splitlines()
        for launch in ui.trace.kernels:
            x, y = place(ui, "compute", launch.middle_ps)
            assert shown[y][x] in "▁▂▃▄▅▆▇┃▶"
        await ui.press("k")
        assert "≈" not in ui.text("TracksPane")


def test_ticks_are_round_and_stand_at_their_times():
    for start_ps, span_ps in ((0, 304_469_968), (412_600_251, 977), (7 * 10**12 + 999_990, 123_456)):
        shown = Window(start_ps, start_ps + span_ps, 90)
        base, labels, line = ruler(shown, shown.end_ps, {})
        found = list(re.finditer(r"\+?([\d.]+ \w+)", "".join(labels.chars).replace("0  ", "   ", start_ps == 0)))
        times = [parse_time(base or "0ns") + parse_time(match[1]) for match in found]
        assert len(times) > 3
        assert [shown.column(time) for time in times] == [match.start() for match in found]
        assert all(line.chars[match.start()] == "┴" for match in found)
        assert re.fullmatch("[125]0*", str(times[1] - times[0]))
