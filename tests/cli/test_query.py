"""`kprof query`, as a user types it."""

import csv
import io
import json
import math
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import kprof
from kprof.cli import main

COUNTING = "WITH RECURSIVE n(i) AS NOT MATERIALIZED (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
ODD = "SELECT NULL AS a, x'00ff' AS b, -9e999 AS c, '=|<b>' || char(27, 10) AS d, 9007199254740993 AS e, 0.1 + 0.2 AS f"


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    with kprof.capture(tmp_path_factory.mktemp("query") / "run.kprof", detail_kernels=1) as run:
        x = kprof.Tensor(np.ones((64, 64), np.float32))
        (x @ x).realize().exp().realize()
    run.trace.close()
    return run.path


@pytest.fixture
def query(trace, monkeypatch):
    monkeypatch.chdir(trace.parent)
    return lambda *args, **more: CliRunner().invoke(main, ["query", "run.kprof", *args], catch_exceptions=False, **more)


def test_text_is_an_aligned_table(query):
    done = query("SELECT kernel, name, flops / 65536.0 AS '工作' FROM kernels")
    assert (done.exit_code, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "kernel  name      工作",
        "------  ------  ------",
        "     1  matmul  8.0000",
        "     2  exp     0.0625",
    ]


def test_odd_values_are_safe_in_every_format(query):
    shown = query(ODD).stdout.splitlines()[2].split()
    assert shown == [
        r"NULL",
        r"x'00ff'",
        r"-inf",
        r"=|<b>\x1b\n",
        r"9007199254740993",
        r"0.3",
    ]
    assert query(ODD, "--format", "markdown").stdout.splitlines()[2] == (
        r"| NULL | x'00ff' | -inf | =\|&lt;b&gt;\\x1b\\n | 9007199254740993 | 0.3 |"
    )
    _, cells = csv.reader(io.StringIO(query(ODD, "--format", "csv").stdout))
    assert cells == ["", "00ff", "-inf", r"'=|<b>\x1b\n", "9007199254740993", repr(0.1 + 0.2)]
    assert json.loads(query(ODD, "--format", "json").stdout, parse_constant=pytest.fail) == [
        {"a": None, "b": "00ff", "c": -math.inf, "d": "=|<b>\x1b\n", "e": 2**53 + 1, "f": 0.1 + 0.2}
    ]
    assert "... (1.00 MiB)" in query("SELECT zeroblob(1 << 20)").stdout


@pytest.mark.parametrize("count", [0, 1, 1000, 2001])
@pytest.mark.parametrize("format", ["text", "csv", "json", "markdown"])
def test_every_row_is_printed_once(query, format, count):
    printed = query(f"{COUNTING} SELECT i FROM n LIMIT {count}", "--format", format).stdout
    found = [row["i"] for row in json.loads(printed)] if format == "json" else map(int, re.findall(r"\d+", printed))
    assert list(found) == list(range(1, count + 1))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sql_may_be_piped_and_may_begin_with_a_comment(query, encoding):
    sql = "-- a = b\r\nSELECT 'µ' AS unit;\r\n"
    assert query("-", "--format=csv", input=sql.encode(encoding)).stdout == "unit\nµ\n"
    assert query(sql, "--format=csv").stdout == "unit\nµ\n"


def test_without_sql_the_tables_are_listed(query):
    assert query().stdout == query("--tables").stdout
    assert re.search(r"^pe_commands +a command.*\n +kernel, kernel_name, pe,", query().stdout, re.MULTILINE)
    assert re.search(r"^flops +integer +useful work", query("--tables", "kernels").stdout, re.MULTILINE)
    assert json.loads(query("--format", "json").stdout)[0]["table"] == "kernels"


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("SELEC 1", 'near "SELEC": syntax error'),
        ("SELECT * FROM kernel", "no such table: kernel\nDid you mean kernels?"),
        ("SELECT k.time FROM Kernels k", "no such column: k.time\n"),
        ("SELECT duration FROM kernels", "Did you mean duration_ns?\nColumns of kernels: kernel, name, region,"),
        ("SELECT 1; SELECT 2", "one statement at a time"),
        ("SELECT abs(-9223372036854775807 - 1)", "integer overflow"),
        ("SELECT chunk_pe(-1, 'x')", "Error: "),
        ("SELECT '\udcff'", "can't encode"),
        ("SELECT \0", "null character"),
        ("SELECT `\x1b[2J`", "no such column: \\x1b[2J"),
        ("", "there is no query"),
        ("/* nothing */", "there is no query"),
    ],
    ids=ascii,
)
def test_bad_sql_gets_the_message_and_the_tables(query, sql, said):
    done = query(sql)
    assert (done.exit_code, done.stdout) == (2, "")
    assert said in done.stderr
    assert "Tables: kernels, pe_commands, " in done.stderr


def test_a_mistyped_option_is_not_taken_for_a_comment(query):
    assert "No such option" in query("--table").stderr


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM launches",
        "WITH x AS (SELECT 1) UPDATE launches SET name = 'x' RETURNING id",
        "UPDATE sqlite_master SET sql = ''",
        "INSERT INTO kernels (name) VALUES ('x')",
        "DROP VIEW kernels",
        "CREATE TEMP TABLE mine (a)",
        "ALTER TABLE names RENAME TO other",
        "ATTACH 'other.db' AS other",
        "VACUUM",
        "VACUUM INTO 'other.db'",
        "ANALYZE",
        "REINDEX launches",
        "BEGIN EXCLUSIVE",
        "PRAGMA query_only = OFF",
        "PRAGMA user_version = 9",
        "PRAGMA journal_mode = WAL",
        "EXPLAIN PRAGMA writable_schema = ON",
        "SELECT * FROM pragma_optimize",
        "SELECT LOAD_EXTENSION('other')",
    ],
)
def test_all_but_reading_is_refused(query, trace, sql):
    before, done = trace.read_bytes(), query(sql)
    assert (done.exit_code, done.stdout) == (2, "")
    assert "can only read the trace" in done.stderr
    assert (trace.read_bytes(), list(trace.parent.iterdir())) == (before, [trace])


@pytest.mark.parametrize(
    "sql",
    [
        "PRAGMA table_info(kernels)",
        "SELECT name FROM pragma_table_info('launches')",
        "EXPLAIN QUERY PLAN SELECT * FROM tiles",
        "SELECT each.value FROM buffers, json_each(shape) AS each",
    ],
)
def test_reading_in_other_ways_is_allowed(query, sql):
    assert len(json.loads(query(sql, "--format", "json").stdout)) > 1


def test_what_is_missing_is_said_beside_the_rows(query, tmp_path):
    done = query("SELECT DISTINCT kernel FROM pe_commands", "--format", "csv")
    assert (done.exit_code, done.stdout) == (0, "kernel\n1\n")
    assert "rows of pe_commands are missing for kernel 2: --detail left them out" in done.stderr
    with pytest.raises(ZeroDivisionError), kprof.capture(tmp_path / "failed.kprof") as run:
        raise ZeroDivisionError
    assert "is incomplete" in CliRunner().invoke(main, ["query", str(run.path), "SELECT * FROM kernels"]).stderr


@pytest.mark.parametrize(
    "endless",
    ["SELECT max(i) FROM n", "SELECT sum(bytes + i) FROM n CROSS JOIN pe_commands WHERE kernel = 1"],
    ids=["in SQLite", "in a view"],
)
def test_rows_come_before_the_query_ends_and_ctrl_c_stops_it(trace, endless):
    sql = f"{COUNTING} SELECT * FROM (SELECT i FROM n LIMIT 1500) UNION ALL {endless}"
    with subprocess.Popen(
        [sys.executable, "-m", "kprof", "query", trace, sql, "--format", "csv"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        try:
            assert b"1000\n" in iter(child.stdout.readline, b"")
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(0.1)
            child.send_signal(signal.SIGINT)
            assert (child.wait(60), child.stderr.read()) == (130, b"kprof: the query was interrupted\n")
        finally:
            child.kill()
