import gzip
import os
import subprocess
import sys
import termios

import pytest

import blockalloc as ba
from blockalloc.cli import main

from servers import WebServer
from support import numbered, run_python


def cli(*args, **popen):
    done = subprocess.run(
        [sys.executable, "-Pm", "blockalloc", *map(str, args)], capture_output=True, text=True, **popen
    )
    return done.returncode, done.stdout, done.stderr


def test_count_prints_the_number_alone(make, tmp_path):
    paths = make(numbered(100_000) + b"last"), make(gzip.compress(b"a\nb\n"), "packed")
    assert cli("count", *paths) == (0, "100003\n", "")
    code, out, err = cli("count", *paths, "-j", 3, "--stats", "--plot", tmp_path / "scan.png")
    assert (code, out) == (0, "100003\n")
    assert "MB/s" in err
    assert (tmp_path / "scan.png").stat().st_size


@pytest.mark.parametrize(("pattern", "count"), [("a", 3), ("^$", 1), ("a$", 2), ("^.$", 2), (r"a\s", 0), ("", 5)])
def test_match_counts_lines(make, pattern, count):
    assert cli("count", make(b"aa\r\n\n\xc3\xa9\nab\xff\na"), "--match", pattern) == (0, f"{count}\n", "")


def test_plain_count_imports_nothing_heavy(make):
    code = "from blockalloc.cli import main; main(['count', sys.argv[1]]); print({'numpy', 'loky'} & set(sys.modules))"
    assert run_python(code, make(b"a\n")) == "1\nset()"


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["count", "missing"], 1, "missing: No such file"),
        (["count", "/dev/null"], 1, "device"),
        (["count", "x", "--match", "("], 2, "regular expression"),
        (["count", "x", "-j", "-1"], 2, "workers"),
        (["plan", "lots"], 2, "size"),
        (["plan", "99TB"], 1, "32 TiB"),
        (["evict", "missing"], 1, "No such file"),
        ([], 2, "COMMAND"),
    ],
)
def test_errors_are_one_line(args, code, words):
    found, out, err = cli(*args)
    assert (found, out, err.count("\n")) == (code, "", 1)
    assert words in err


def test_plan(make):
    out = cli("plan", "100GB")[1]
    assert all(words in out for words in ("13107200 blocks", "workers: 9", "2419 claims", "ramp-down: from block"))
    assert "ramp-down: none" in cli("plan", make(bytes(10**6)), "--schedule", "fixed")[1]
    for schedule in ("ramp", "guided", "static"):
        assert cli("plan", "0", "--schedule", schedule)[0] == cli("plan", "1.5G", "--schedule", schedule)[0] == 0


def test_plan_takes_a_tilde(make, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    make(b"12345", "in.jsonl")
    assert "input: 5 bytes" in cli("plan", "~/in.jsonl")[1]


def test_standard_input_that_is_a_file(make):
    with open(make(b"a\nb\n")) as file:
        code = "from blockalloc.cli import main; main(['count', '/dev/stdin', '--match', 'a'])"
        assert run_python(code, stdin=file) == "1"


def test_evict(make):
    assert cli("evict", make(b"a"), make(b"", "empty")) == (0, "", "")


@pytest.mark.parametrize(
    ("kind", "data", "count", "first"),
    [
        ("lines", b"a\nb", 2, "a\nb\n"),
        ("csv", b'x;y\n1;"2\n3"\n4;5\n6;7\n', 3, 'x;y\n1;"2\n3"\n4;5\n'),
        ("jsonl", '{"a":"é"}\n\n2\n3\nbroken'.encode(), None, '{"a": "é"}\n2\n'),
    ],
)
def test_formats_from_a_file_a_pipe_and_a_url(make, kind, data, count, first):
    pytest.importorskip("aiohttp")
    with WebServer() as web, open(path := make(gzip.compress(data)), "rb") as file:
        for given in (path, web.put("/a", data), "-"):
            assert cli("head", given, "-n", 2, "--format", kind, stdin=file) == (0, first, "")
        file.seek(0)
        assert cli("count", "-", "--format", kind, stdin=file)[:2] == ((0, f"{count}\n") if count else (1, ""))


@pytest.mark.parametrize(
    ("kind", "good", "bad"), [("jsonl", b"1\n2\n", b"oops\n"), ("csv", b"a,b\n1,2\n", b"\xff,4\n")]
)
def test_head_prints_what_comes_before_a_bad_record(make, kind, good, bad):
    code, out, err = cli("head", make(good + bad), "--format", kind)
    assert (code, out) == (1, good.decode())
    assert "line 3" in err


@pytest.mark.parametrize(
    ("kind", "data"), [("csv", b"a,b\n\xe9,2\n"), ("csv", b"# by me\na,b\n1,2\n3,4\n"), ("lines", bytes(range(9)) * 99)]
)
def test_a_remedy_that_needs_python_says_so(make, kind, data):
    assert "(in Python" in cli("count", make(data), "--format", kind)[2]


@pytest.mark.parametrize(
    ("data", "flags", "count", "first"),
    [
        (b"Title\n\xe9\nb", "--encoding latin-1 --skip 1", 2, "é\nb\n"),
        (b"Title\nx;y\n\xe9;1,5\n", "--format csv --encoding cp1252 --sep ; --skip 1", 1, "x;y\né;1,5\n"),
        (b"x\ty,z\n1\t2,3\n", r"--format csv --sep \t", 1, "x\ty,z\n1\t2,3\n"),
        ('["é"]\n'.encode("utf-16-le"), "--format jsonl --encoding utf-16-le", 1, '["é"]\n'),
    ],
    ids=range(4),
)
def test_flags_of_the_input(make, capfd, data, flags, count, first):
    arguments = [str(make(data)), *flags.split()]
    assert main(["count", "-j0", *arguments]) == main(["head", *arguments]) == 0
    assert capfd.readouterr() == (f"{count}\n{first}", "")


def test_match_sees_decoded_lines(make):
    assert cli("count", make(b"\xe9\r\ne\n"), "--encoding", "latin-1", "--match", "^é$") == (0, "1\n", "")


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("--version", 0, f"blockalloc {ba.__version__}\n"),
        ("head --version", 0, f"blockalloc {ba.__version__}\n"),
        ("count - --sep ;", 2, "--sep is for --format csv, not lines"),
        ("head - --format jsonl --skip 0", 2, "--skip is for --format lines or csv, not jsonl"),
        ("head - --format csv --sep ;;", 2, "--sep must be one ASCII character"),
        ("count - --encoding klingon", 2, "--encoding 'klingon' is not a known"),
    ],
)
def test_flags_that_end_the_command(capsys, arguments, code, words):
    with pytest.raises(SystemExit) as raised:
        main(arguments.split())
    assert raised.value.code == code
    assert words in capsys.readouterr()[bool(code)]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"Title\na,b\n1,2\n3,4\n", "as --skip; to read the file as it is, pass --sep\n"),
        (b"a\0,\0b\0\n\0", "pass --encoding 'utf-16-le'\n"),
    ],
)
def test_a_remedy_names_its_flag(make, capsys, data, words):
    assert main(["count", str(make(data)), "--format", "csv"]) == 1
    assert capsys.readouterr().err.endswith(words)


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        (ValueError("try `skip`, `sep`=';' or `encoding='x'`"), "try --skip, --sep ';' or --encoding 'x'"),
        (ValueError("try `quote`=None"), "try `quote`=None (in Python, for the remedies that are not flags)"),
        (ValueError("pass sep=1, or run `git lfs pull`"), "pass sep=1, or run `git lfs pull`"),
        (ImportError("install the `plot` extra"), "install the `plot` extra"),
        (FileNotFoundError(2, "gone", "`sep`"), "`sep`: gone"),
    ],
)
def test_only_backticks_mark_an_option(monkeypatch, capsys, error, shown):
    def fail(path):
        raise error

    monkeypatch.setattr(ba, "evict", fail)
    assert main(["evict", "x"]) == 1
    assert capsys.readouterr().err == f"blockalloc: {shown}\n"


def test_progress_on_a_terminal_only(make):
    reading, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [sys.executable, "-Pm", "blockalloc", "count", make(numbered(100))]
    assert subprocess.check_output(command, stderr=terminal) == b"100\n"
    assert b"100%" in os.read(reading, 10_000)
    os.close(reading), os.close(terminal)


def test_a_closed_pipe_is_quiet(make):
    command = [sys.executable, "-Pm", "blockalloc", "head", "-n", "100000", make(numbered(100_000))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline(), process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
