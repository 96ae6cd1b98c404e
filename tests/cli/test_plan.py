"""`kprof plan`, as a user types it."""

import csv
import itertools
import random
from pathlib import Path

import pytest
from click.testing import CliRunner

from kprof.cli import main
from kprof.engine.planner import placement

PLAIN = "id,lower,upper,size\né,0,2,1024\nb,1,3,2048000\nc,2,4,7\n"
PLANNED = "id,lower,upper,size,offset\né,0,2,1024,2048000\nb,1,3,2048000,0\nc,2,4,7,2048000\n"
HEADER = "id,lower,upper,size\n"
IN, OUT = Path("in.csv"), Path("out.csv")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan(content, *options, output=OUT):
    IN.write_bytes(content.encode() if isinstance(content, str) else content)
    return CliRunner().invoke(main, ["plan", str(IN), "-o", str(output), *options], catch_exceptions=False)


def written():
    with OUT.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def checked_size():
    rows = [[int(row[name]) for name in ("lower", "upper", "size", "offset")] for row in written()]
    for (lower, upper, size, at), (lower2, upper2, size2, at2) in itertools.combinations(rows, 2):
        assert upper <= lower2 or upper2 <= lower or at + size <= at2 or at2 + size2 <= at
    return max(size + at for _, _, size, at in rows)


def tangle():
    """A problem on which the quick placements miss the lower bound."""
    rng = random.Random(1)
    return HEADER + "".join(f"{at},{at},{at + rng.randint(1, 12)},{rng.randint(400, 999)}\n" for at in range(99))


def test_it_adds_offsets_and_prints_the_size_beside_the_bound_and_no_reuse(cli):
    IN.write_text(PLAIN, encoding="utf-8")
    done = cli("plan", IN, "-o", OUT)
    assert (done.returncode, done.stderr, OUT.read_text(encoding="utf-8")) == (0, "", PLANNED)
    figures = [line.split(" bytes")[0].rsplit(None, 1) for line in done.stdout.splitlines()[:3]]
    assert figures == [["size", "2,049,024"], ["lower bound", "2,049,024"], ["no reuse", "2,049,031"]]


def test_the_search_tightens_and_without_seconds_repeats_itself():
    plan(tangle(), "--seconds", "0")
    quick = checked_size()
    result, first = plan(tangle()), OUT.read_bytes()
    assert checked_size() < quick
    assert f"{checked_size():,} bytes" in result.output.splitlines()[0]
    plan(tangle())
    assert OUT.read_bytes() == first


def test_an_interrupted_search_writes_the_best_so_far(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(placement, "steps", lambda _: interrupt)
    result = plan(tangle())
    assert (result.exit_code, "interrupted" in result.output) == (0, True)
    assert f"{checked_size():,} bytes" in result.output.splitlines()[0]


SAVED = {
    **{name: PLAIN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")},
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "semicolons": PLAIN.replace(",", ";"),
    "unicode text": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "sep line": "sep=:\n" + PLAIN.replace(",", ":"),
    "case and spaces": PLAIN.replace(HEADER, "ID,Lower,UPPER,Size\n").replace(",", " ,\xa0 "),
    "quoted": "".join('"' + line.replace(",", '" , "') + '"\n' for line in PLAIN.splitlines()),
    "empty rows and columns": "\n,,\n" + "".join(f",{line},,\n,,,,\n\n" for line in PLAIN.splitlines()),
    "title": '"Buffers; by id, size\nsize in bytes\n\n' + PLAIN.replace(",", ";"),
    "decimal points": PLAIN.replace("1024", "1024.0").replace(",7", ",7.000"),
    "decimal commas": PLAIN.replace(",", ";").replace("1024", "1.024").replace(";7", ";7,00"),
    "grouped by commas": PLAIN.replace("1024", '"1,024"'),
    "grouped by points": PLAIN.replace(",", ";").replace("1024", "1.024").replace("2048000", "2.048.000"),
    "grouped by spaces": PLAIN.replace("1024", "1\u202f024").replace("2048000", "2'048'000"),
    "every digit of an exponent": PLAIN.replace("1024", "1.024E+03"),
    "old offsets": PLANNED.replace("offset", "Offset").replace(",0\n", ",stale\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_it_reads_what_spreadsheets_save(form):
    assert plan(SAVED[form]).exit_code == 0
    assert OUT.read_text(encoding="utf-8") == PLANNED


def test_rows_and_other_columns_keep_their_order():
    plan(',Size;Note,offset,SIZE,upper,id,lower,gain\n0,"a,\r\nb",9,1,2,z,0,-1.5\n1,,9,2,2,y,1\n')
    assert OUT.read_bytes() == b',Size;Note,offset,size,upper,id,lower,gain\n0,"a,\nb",2,1,2,z,0,-1.5\n1,,0,2,2,y,1,\n'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "a,0,1,1\n\na,1,2,1\n", "line 4: id 'a' is also on line 2"),
        (HEADER + "=a,0,1,1\n'=a,1,2,1\n", "is also on line 2"),
        ("title\nid;lower;upper;size\na;0;1;1,024\n", "line 3: size 1,024 could have a decimal mark"),
        (HEADER + "a,0,1,1.000\n", "line 2: size 1.000 could have a decimal mark"),
        (HEADER + 'a,0,1,"1,024"\nb,0,1,1.024\n', "line 2: size 1,024 could have a decimal mark"),
        (HEADER + "a,0,1,1,024\n", "line 2: '024' is under no column"),
        (HEADER + "a,0,1,1.23E+10\n", "line 2: size 1.23E+10 may have been rounded"),
        (HEADER + "a,0,1,1.5\n", "line 2: size 1.5 is not a whole number"),
        (HEADER + '"a\nb",0,1,1\nc,0,1,4 KiB\n', "line 4: size '4 KiB' is not a number"),
        (HEADER + "a,0,1," + "9" * 5000, "line 2: size has more than 100 digits"),
        (HEADER + "a,3,3,1\n", "line 2: upper 3 is not above lower 3"),
        (HEADER + "a,0,1,-8\n", "line 2: size -8 is negative"),
        (HEADER + "a,0,1\n", "line 2: size is missing"),
        (HEADER + ",0,1,1\n", "line 2: id is missing"),
        (HEADER + "a,0,1,1\nb,1,2,2\nTotal,1,3,3\n", "line 4: 'Total' is the sum"),
        ('id,lower,upper,size,note\na,0,1,1,"open\nb,0,1,1,x\n', "line 2: a quote is not closed"),
        ("\nid,lower,upper,bytes\n", "line 2: the header has no size"),
        ("id,lower,upper,size,Size\n", "2 columns named size"),
        ("", "there is no header"),
        (b"PK\x03\x04\x00", "save the sheet as CSV"),
        (b"\x89PNG\x00\x81", "not text"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_file_gets_its_line_and_cause_and_leaves_the_output_alone(content, message, tmp_path):
    OUT.write_text("before")
    result = plan(content)
    assert result.exit_code == 2
    assert message in result.output
    assert OUT.read_text() == "before"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--seconds", "nan"], "--seconds must be"),
        (["--seconds", "-1"], "--seconds must be"),
        (["-o", "absent/out.csv"], "there is no folder absent"),
        (["-o", "."], "it is a folder"),
    ],
)
def test_bad_options_name_the_cause(options, message):
    result = plan(PLAIN, *options)
    assert (result.exit_code, message in result.output) == (2, True)


def test_a_missing_file_is_named():
    result = CliRunner().invoke(main, ["plan", "absent.csv", "-o", "out.csv"])
    assert (result.exit_code, "cannot read absent.csv" in result.output) == (2, True)


def test_the_output_may_be_the_input_unless_a_title_would_be_lost():
    assert plan(PLAIN, output=IN).exit_code == 0
    assert IN.read_text(encoding="utf-8") == PLANNED
    assert plan("Buffers\n" + PLAIN, output=IN).exit_code == 2
    assert IN.read_text(encoding="utf-8") == "Buffers\n" + PLAIN


def test_formulas_stay_text_and_the_output_reads_back_as_itself():
    ids = ["=1+1", "+a", "-2", "@b", "\t=c", "'d", "007", '"e,""f"""']
    plan("id,lower,upper,size,=g\n" + "".join(f"{name},0,1,1,=h\n" for name in ids))
    assert [row["id"] for row in written()] == ["'=1+1", "'+a", "'-2", "'@b", "'=c", "'d", "007", 'e,"f"']
    assert {row["'=g"] for row in written()} == {"'=h"}
    first = OUT.read_bytes()
    plan(first)
    assert OUT.read_bytes() == first


def test_sizes_run_from_nothing_to_far_beyond_64_bits():
    result = plan(f"{HEADER}a,0,{2**200},{2**128}\nb,-5,1,1\nc,0,1,0\n")
    assert [int(row["offset"]) for row in written()] == [0, 2**128, 0]
    assert f"{2**128 + 1:,} bytes" in result.output


def test_a_table_with_no_rows_plans_to_nothing():
    assert plan(HEADER).exit_code == 0
    assert OUT.read_text() == "id,lower,upper,size,offset\n"


def test_a_small_file_cannot_ask_for_any_number_of_cells():
    result = plan(HEADER.strip() + "," * 20_000 + "last\n" + "".join(f"{id},0,1,1\n" for id in range(2000)))
    assert result.exit_code == 2 and "over the limit of 10,000,000 cells" in result.output


def test_a_title_of_open_quotes_is_not_read_again_from_each_line(monkeypatch):
    read, reader = [], csv.reader
    monkeypatch.setattr(csv, "reader", lambda lines, *a, **k: reader((read.append(x) or x for x in lines), *a, **k))
    assert "there is no header" in plan('x","id\n' * 500).output
    assert len(read) < 500 * 100
