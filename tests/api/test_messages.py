"""What a user reads after an easy mistake."""

import functools
import json
import operator
import subprocess
import sys
import traceback

import pytest

import blockalloc as ba

from support import CARRIERS, numbered


def run_script(make, text):
    script = make(f"import sys\nimport blockalloc as ba\n{text}\n".encode(), "script.py")
    return subprocess.run([sys.executable, script], cwd=script.parent, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    "call",
    ["list({})", "{}.count()", "{}.count(workers=0)", "{}.head()", "{}.save('o.txt.gz', checkpoint='j', threads=True)"],
)
def test_a_traceback_shows_the_users_frames(make, call):
    make(b'{"a": 1}\n', "in.jsonl")
    source = "ba.jsonl('in.jsonl').each(clean)"
    lines = run_script(make, f"def clean(doc):\n    return doc['text']\n{call.format(source)}").stderr.splitlines()
    assert len(lines) <= 20
    assert "    return doc['text']" in lines
    assert not [line for line in lines if "File" in line and "script.py" not in line]
    assert lines[-2:] == ["KeyError: 'text'", 'in in.jsonl, bytes 0-9, at line 1 (byte 0): {"a": 1}']


async def accepts(record):
    return False


def yields(record):
    yield False


class Asks:
    async def __call__(self, record):
        return False


@pytest.mark.parametrize("fn", [lambda record: accepts(record), yields, lambda record: yields(record)])
def test_a_predicate_that_is_never_run_is_refused(make, fn):
    with pytest.raises(TypeError, match=r"`async def`|generator"):
        ba.lines(make(b"a\n")).filter(fn).count(on_error="skip", workers=0)


@pytest.mark.parametrize("fn", [accepts, functools.partial(accepts), Asks()])
def test_an_async_predicate_is_awaited(make, fn):
    assert ba.lines(make(b"a\n")).filter(fn).count(workers=0) == 0


def test_only_a_step_may_be_async(make):
    source = ba.lines(make(b"a\n"))
    for attempt in (lambda: source.each(lambda r: accepts(r)).count(workers=0), lambda: source.count(init=accepts)):
        with pytest.raises(TypeError, match="`async def`"):
            attempt()


@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize(
    ("fn", "words"),
    [
        (lambda doc: doc["text"], "each"),
        (lambda line: line.upper(), "each"),
        (json.loads, "each"),
        (len, r"batch\.count\(\)"),
    ],
)
def test_a_batch_that_is_taken_for_something_else(make, fn, words, chained):
    source = ba.lines(make(b"a\n"))
    with pytest.raises((TypeError, AttributeError), match=words):
        list((source.each(bytes) if chained else source).map(fn))


@pytest.mark.parametrize("fn", [lambda line: breakpoint(), lambda line: quit_debugger()])
def test_a_debugger_needs_the_caller(make, fn, monkeypatch):
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)
    with pytest.raises(Exception, match="workers=0"):
        ba.lines(make(b"a\n")).each(fn).count(on_error="skip")


def quit_debugger():
    raise __import__("bdb").BdbQuit


@pytest.mark.parametrize("carrier", CARRIERS, ids=str)
def test_an_exit_names_its_record(make, carrier):
    source = ba.lines(make(b"x\n" + numbered(9))).each(int).each(lambda n: n == 4 and sys.exit(3))
    with pytest.raises(ba.BlockallocError, match=r"(?s)sys\.exit\(3\).*line 6 .*0000004"):
        source.count(on_error="skip", **carrier)


def test_an_exit_that_nobody_catches_is_no_success(make):
    done = run_script(make, "ba.lines(__file__).each(lambda line: sys.exit()).count()")
    assert done.returncode == 1
    assert "sys.exit()" in done.stderr
    assert "line 1 (byte 0): import sys" in done.stderr


def test_a_name_is_shown_as_text(make, tmp_path):
    name = "a\x1b[2J\n"
    said = []
    for attempt in (
        lambda: ba.jsonl(make(b"x\n", name)).count(),
        lambda: ba.lines(make(b"\x1f\x8b\x08", name + ".gz")).count(),
        lambda: ba.lines(make(b"x\n", name)).each(int).count(),
        lambda: ba.lines(make(b"x\n", name)).save(tmp_path / name),
        lambda: ba.jsonl(make(b"1\nx\n", name)).reduce(sum, operator.add, on_error="skip"),
        lambda: ba.lines(tmp_path / f"{name}*.none"),
    ):
        with pytest.raises(Exception) as raised:
            attempt()
        said += traceback.format_exception_only(raised.value)
    assert "".join(said).count("a\\x1b[2J\\n") >= 6
    assert "\x1b" not in "".join(said)


def test_a_module_that_was_edited_after_its_import(make):
    make(b"def fn(line): return 1\n", "helper.py"), make(b"", "unrelated.py")
    script = """
import importlib, time, warnings, helper, unrelated
def scan():
    with warnings.catch_warnings(record=True) as caught:
        print(max(ba.lines("helper.py").each(helper.fn)), [str(warning.message)[:28] for warning in caught])
time.sleep(0.02)
open("unrelated.py", "w").close()
scan()
open("helper.py", "w").write("def fn(line): return 22")
scan()
importlib.reload(helper)
scan()
"""
    assert run_script(make, script).stdout.splitlines() == ["1 []", "22 ['the module helper was edited']", "22 []"]


@pytest.mark.parametrize("call", ["list({}.map(lambda b: sys.exit(0)))", "{}.reduce(lambda b: sys.exit(), max)"])
def test_a_batch_function_cannot_end_the_program_as_a_success(make, call):
    done = run_script(make, call.format("ba.lines(__file__)"))
    assert done.returncode == 1
    assert "the function called sys.exit(" in done.stderr


def test_an_on_error_that_would_never_run_is_refused(make):
    async def awaited(bad):
        pass

    for on_error in (awaited, lambda bad: (yield)):
        with pytest.raises(TypeError, match="on_error must be a plain function"):
            ba.jsonl(make(b"x\n")).count(on_error=on_error)


def test_a_misspelt_option_is_shown_the_methods_own_too(tmp_path):
    with pytest.raises(TypeError, match=r"no option 'shard_size'; its options are .*schema, shard_bytes"):
        ba.items([1]).save(tmp_path / "out.jsonl", shard_size=1)
