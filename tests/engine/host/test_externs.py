import math
import subprocess
import sys

import numpy as np
import pytest

from kprof import host
from kprof.engine.core.dtypes import I32, U8
from kprof.engine.host.program import lay_out
from kprof.engine.host.render import render

ffs = host.extern("ffs", "i32", ["i32"])
memcpy = host.extern("memcpy", "ptr", ["ptr", "ptr", "u64"])

LIBRARY = """
#include <stdint.h>
struct node { uint8_t tag; uint16_t count; float scale; const int32_t *data; struct node *next; };
double total(const struct node *n) {
  double sum = 0;
  for (; n; n = n->next) for (int i = 0; i < n->count; i++) sum += n->tag + n->scale * n->data[i];
  return sum;
}
float mix(int8_t a, float b, uint64_t c, double d, _Bool e) { return a + b + (c >> 62) + d + e; }
void bump(int32_t *p) { ++*p; }
"""


@pytest.fixture
def library(cc, tmp_path):
    path = tmp_path / "my lib.so"
    subprocess.run([*cc, "-shared", "-fPIC", "-xc", "-", "-o", path], input=LIBRARY, text=True, check=True)
    return path


def test_a_c_function_is_called_by_symbol_and_its_result_stored(run):
    @host.function
    def lowest_bits(out, words):
        for i in host.loop(words.size):
            out[i] = ffs(words[i])

    words = np.array([0, 1, 8, 96, -(2**31)], np.int32)
    out = np.zeros(5, np.int64)
    run(lowest_bits, out, words)
    assert out.tolist() == [(word & -word).bit_length() for word in words.tolist()]


def test_an_extern_is_a_host_function_by_itself(run):
    out, source = np.zeros(4, np.int32), np.arange(4, dtype=np.int32)
    source.flags.writeable = False
    assert run(memcpy, out, source, 12) == out.ctypes.data
    assert out.tolist() == [0, 1, 2, 0]
    assert run(ffs.into, out[3:], 64) is None
    assert out[3] == 7
    assert run(host.extern("ldexp", "f64", ["f64", "i32"]), 3, 4) == math.ldexp(3, 4)
    assert (ffs.into.trace([I32, 0]).reads, ffs.into.trace([I32, 0]).writes) == (set(), {0})


def test_a_users_library_gets_structs_and_numbers_as_c_lays_them_out(run, library):
    node = host.struct(24, tag=(0, "u8"), count=(2, "u16"), scale=(4, "f32"), data=(8, "ptr"), next=(16, "ptr"))
    total = host.extern("total", "f64", ["ptr"], library)
    mix = host.extern("mix", "f32", ["i8", "f32", "u64", "f64", "bool"], library)
    bump = host.extern("bump", "void", ["ptr"], library)

    @host.function
    def walk(data, out):
        bump(data[1:])
        last = node(tag=1, count=data.size - 2, scale=0.5, data=data[2:], next=None)
        out[0] = total(node(count=2, scale=host.variable("scale"), data=data, next=last))
        out[1] = mix(-3, 0.25, 2**64 - 1, data[0], True)

    out = np.zeros(2)
    run(walk, np.array([10, 20, 30, 40], np.int32), out, scale=2)
    assert out.tolist() == [2 * (10 + 21) + 2 + 0.5 * 70, -3 + 0.25 + 3 + 10 + 1]


def test_a_library_is_found_in_the_working_directory(library, monkeypatch):
    monkeypatch.chdir(library.parent)
    count = np.zeros(1, np.int32)
    host.extern("bump", None, ["ptr"], library.name)(count)
    assert count[0] == 1


def test_a_missing_symbol_or_library_is_named_when_it_is_traced(tmp_path, this_line):
    with pytest.raises(host.HostError, match=rf"py:{this_line() + 1}: there is no C symbol 'fsf' in the C library"):
        host.extern("fsf", "i32", ["i32"]).trace([1])
    with pytest.raises(host.HostError, match=r"cannot load the library '.*gone\.so': .*o such file"):
        host.extern("f", None, [], tmp_path / "gone.so").trace([])
    with pytest.raises(host.HostError, match=r"no C symbol 'ffs\(\); int x'"):
        host.extern("ffs(); int x", None, []).trace([])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ffs(1, 2), "declared with 1 parameters, but was given 2"),
        (lambda: ffs(2**31), "2147483648, which does not fit i32"),
        (lambda: ffs(1.5), "the float 1.5, but is used as i32"),
        (lambda: ffs(np.zeros(1)), "argument 1 of ffs must be a number"),
        (lambda: ffs.into(1, 2), "must be a buffer, for its result"),
        (lambda: host.extern("free", None, ["ptr"]).into, "no result"),
        (lambda: host.extern("ffs\0x", None, []), "cannot be the name"),
        (lambda: host.extern("ffs", "i32", "i32"), "must be a list of types"),
        (lambda: host.extern("ffs", "f16", []), "cannot compute with 'f16'"),
        (lambda: host.extern("ffs", "int", ["int"]), "'int' may not be as wide in C"),
        (lambda: host.extern("fabsf", "float", ["float"]), "name its bits"),
    ],
)
def test_a_wrong_declaration_or_call_names_the_cause(mistake, message):
    with pytest.raises(host.HostError, match=message):
        mistake()


def test_no_name_of_the_users_reaches_the_c(run):
    name = '*/ "; oops'
    layout = host.struct(4, **{name: (0, "i32")})

    def body(oops):
        oops[0] = ffs(layout(**{name: host.variable(name)})[name])

    body.__name__ = name
    function, out = host.function(body), np.zeros(1, np.uint8)
    run(function, out, **{name: 4})
    assert out[0] == 3
    source = render(lay_out(function.trace([U8])))
    assert "oops" not in source and "ffs" not in source


def test_with_no_compiler_functions_are_interpreted_and_only_externs_need_cffi(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    code = """if True:
        import sys
        import kprof.host as host
        linked = host.function(lambda x: x + 1).link([1])
        print(linked(), linked.compiled, "cffi" in sys.modules, host.extern("ffs", "i32", ["i32"])(8))
    """
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("2 False False 4\n", "")
    with pytest.raises(host.BuildError, match="no C compiler 'no-such-compiler'"):
        host.function(lambda: 80_417).link([], "compiled")


def test_bytes_are_passed_as_a_copy_that_ends_in_a_zero():
    strlen, text = host.extern("strlen", "u64", ["ptr"]), bytes(bytearray(b"hello"))
    host.extern("memset", "ptr", ["ptr", "i32", "u64"])(text, 0, 5)
    assert (strlen(text), strlen(b"")) == (5, 0)
    with pytest.raises(host.HostError, match=r"text.encode\(\)"):
        strlen("hello")
    with pytest.raises(host.HostError, match="pass an array or bytes to the function"):
        host.function(lambda: strlen(text))()
