"""`Trace.query` and `Trace.table`, as pandas takes them; and the summary that a notebook shows."""

import html.parser
import os

import numpy as np
import pandas as pd
import pytest

import kprof
from kprof.trace import advice, schema
from kprof.trace.query import catalog, running
from kprof.trace.writer import Writer

BIG = 2**53 + 1


@pytest.mark.parametrize("batch_rows", [1, 1000])
@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        ([1, -(2**63), BIG], np.int64),
        ([1.5, np.inf], np.float64),
        ([1, 2.5], np.float64),
        ([2**53, None], np.float64),
        ([1, None, BIG], object),
        ([0.5, -BIG], object),
        (["a\0", None, "12"], object),
        ([b"a\0", b""], object),
        ([1, 1.0, "1"], object),
    ],
)
def test_a_column_has_the_plainest_dtype_that_loses_nothing(busy, monkeypatch, cells, dtype, batch_rows):
    monkeypatch.setattr(running, "_BATCH_ROWS", batch_rows)
    (column,) = busy.query(f"VALUES {', '.join(['(?)'] * len(cells))}", *cells).values()
    assert column.dtype == dtype
    assert [None if cell != cell else cell for cell in column.tolist()] == cells
    assert dtype is not object or list(map(type, column)) == list(map(type, cells))


@pytest.mark.parametrize("name", catalog.TABLES)
def test_pandas_takes_each_table_whether_or_not_it_has_rows(busy, handmade, name):
    declared = catalog.TABLES[name].columns
    full, empty = busy.table(name), handmade().query(f"SELECT * FROM {name} LIMIT 0")
    assert list(pd.DataFrame(full)) == list(pd.DataFrame(empty)) == [column.name for column in declared]
    for column in declared:
        dtype = {int: np.int64, float: np.float64}.get(column.type, object)
        assert empty[column.name].dtype == dtype
        assert full[column.name].dtype == dtype or (column.type is int and np.isnan(full[column.name]).any())


def test_a_stored_table_has_the_readers_rows(busy):
    expected = pd.DataFrame(busy.kernels)
    pd.testing.assert_frame_equal(pd.DataFrame(busy.table("launches")), expected)


def test_parameters_may_be_named_and_may_come_from_a_column(busy):
    number = busy.table("kernels")["kernel"][1]
    assert busy.query("SELECT name FROM kernels WHERE kernel = ?", number)["name"].tolist() == [busy.kernel(2).name]
    assert busy.query("SELECT :sql + 1 AS n", sql=number)["n"].tolist() == [3]


def test_columns_of_one_name_are_all_kept(busy):
    found = busy.query("SELECT 1 AS a, 2 AS a, 3 AS a_2")
    assert {name: column[0] for name, column in found.items()} == {"a": 1, "a_3": 2, "a_2": 3}


def test_mistakes_raise_a_query_error(busy):
    with pytest.raises(kprof.QueryError, match="no such table: 'kernels; --'\nTables: kernels, "):
        busy.table("kernels; --")
    for params in ((), (1, 2), (2**70,), ([1],)):
        with pytest.raises(kprof.QueryError):
            busy.query("SELECT ?", *params)


def test_a_trace_answers_for_its_own_run_after_another_has_taken_its_name(tmp_path):
    runs = []
    for op in ("exp", "sqrt"):
        with kprof.capture(tmp_path / "run.kprof") as run:
            getattr(kprof.Tensor(np.ones(4, np.float32)), op)().realize()
        runs.append(run)
    assert [run.trace.table("kernels")["name"].tolist() for run in runs] == [["exp"], ["sqrt"]]
    (tmp_path / "run.kprof").unlink()
    assert runs[1].trace.table("programs")["kernel_name"][0] == "sqrt"


def test_a_query_under_way_does_not_hold_up_the_writer(tmp_path, row):
    writer = Writer(tmp_path / "live.kprof", target="m.py", device="npu")
    for id in range(1, 3001):
        writer.put(row(schema.Name, id))
    with writer.provisionally(()):  # which commits
        pass
    inode = os.stat(writer.path).st_ino
    with kprof.open(writer.path) as trace, running.run(trace, "SELECT id FROM names") as result:
        batches = result.batches()
        count = len(next(batches))
        writer.put(row(schema.Name, 3001))
        writer.close("complete")
        assert os.stat(writer.path).st_ino == inode, "the writer waited, and then went on in another file"
        assert count + sum(map(len, batches)) == 3000
        assert len(trace.table("names")["id"]) == 3001


class Page(html.parser.HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.words = set(), []
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.words.append(data)


def test_a_notebook_shows_the_headline_kernels_and_advice(capture):
    with capture() as run:
        x = kprof.Tensor(np.ones((512, 512), np.float32))
        (x @ x @ x @ x).realize()
    assert run._repr_html_() == run.trace._repr_html_()
    shown = " ".join(Page(run._repr_html_()).words)
    for part in ("on npu (16 PEs)", "3 kernels", "matmul 3", "test_columns.py:", advice.advise(run.trace)[0].remedy):
        assert part in shown


def test_names_stay_text_in_a_notebook(handmade, row):
    name = '<img src=x onerror="alert(1)">&amp;'
    trace = handmade(
        row(schema.Launch, 1, name=name, end_ps=5),
        row(schema.Finding, 1, kind=name, message=name + "\x1b", hint=name),
        status="failed",
        target=name,
    )
    page = Page(trace._repr_html_())
    assert page.tags == {"div", "table", "tr", "th", "td"}
    assert sum(name in words for words in page.words) == 5
    assert f"{name}\\x1b" in page.words


def test_a_closed_trace_says_so_in_a_notebook(handmade):
    trace = handmade()
    trace.close()
    assert "closed" in trace._repr_html_()
