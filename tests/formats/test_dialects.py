"""CSV's options, what is detected without them, and what is said when in doubt."""

import csv
import gzip
import io
import operator
import os
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blockalloc as ba

from cuts import Pausing, every_cut, pieces_of, scan, ways_to_cut
from support import CARRIERS


def serial(text, quote='"', escape=None, comment=None, skipinitialspace=False):
    """The rows, and whether a quote is left open."""

    def rows(text):
        between_rows, found = True, []

        def lines():
            nonlocal between_rows
            for line in io.StringIO(text, newline=""):
                if not (between_rows and (line.isspace() or (comment and line.startswith(comment)))):
                    between_rows = False
                    yield line

        quoting = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
        for row in csv.reader(
            lines(), quotechar=quote, escapechar=escape, quoting=quoting, skipinitialspace=skipinitialspace
        ):
            found, between_rows = [*found, row], True
        return list(filter(None, found))

    return rows(text), rows(text + "z\nz")[-1] != ["z"]


dialects = st.fixed_dictionaries(
    {
        "quote": st.sampled_from(['"', '"', "'", None]),
        "escape": st.sampled_from([None, "\\"]),
        "comment": st.sampled_from([None, None, "#", "#a", ',"#', "\\a", "aa#aa", " #"]),
        "skipinitialspace": st.booleans(),
    }
)
texts = st.text('aa"""\'\',,\n\n\n\r\\\\##é   ', max_size=70)


def check(read, text, dialect, header):
    expected, unclosed = serial(text, **dialect)
    if unclosed:
        with pytest.raises(ba.FormatError, match="not closed"):
            read()
    else:
        assert read() == expected[header:]


@pytest.mark.filterwarnings("ignore:.*comment:blockalloc.FormatWarning")
@settings(max_examples=1000)
@given(text=texts, dialect=dialects, header=st.booleans(), packed=st.integers(0, 5), cut=ways_to_cut)
def test_any_dialect_reads_as_csv_reader_does(tmp_path_factory, text, dialect, header, packed, cut):
    path = tmp_path_factory.mktemp("csv") / "input"
    path.write_bytes(gzip.compress(text.encode()) if packed == 5 else text.encode())
    source = ba.csv(path, sep=",", header=header, **dialect)
    check(lambda: scan(source, **cut | {"threads": True}), text, dialect, header)


@pytest.mark.filterwarnings("ignore:.*comment:blockalloc.FormatWarning")
@settings(max_examples=200)
@given(
    text=texts,
    dialect=dialects,
    header=st.booleans(),
    places=st.lists(st.integers(0, 70)),
    size=st.none() | st.integers(1, 9),
)
def test_any_dialect_from_a_pipe(text, dialect, header, places, size):
    with pytest.MonkeyPatch.context() as patch, open(os.devnull, "rb", buffering=0) as file:
        Pausing(patch, pieces_of(text.encode(), places))
        batches = ba.csv(file, sep=",", header=header, **dialect).map(list, workers=0, batch_bytes=size)
        check(lambda: [row for batch in batches for row in batch or [None]], text, dialect, header)


def read(source, **options):
    """The header, the rows, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batches = list(ba.csv(source, **options).map(lambda batch: (batch.header, list(batch)), workers=0))
    return batches[0][0], [row for _, rows in batches for row in rows], [str(warning.message) for warning in caught]


TEN = "|".join(["id", "name, full", *"abcdefgh"])
PADDING = "1,plain,2\n" * 9000


@pytest.mark.parametrize(
    ("text", "header", "rows"),
    [
        (
            'n\tt\tx\n1\t"Tall\ta\n2\tb\tc\n3\t"Short\td\n',
            "n t x",
            [["1", '"Tall', "a"], ["2", "b", "c"], ["3", '"Short', "d"]],
        ),
        ('n|t\n1|"Tall\n2|b\n', "n t", [["1", '"Tall'], ["2", "b"]]),
        ('n,t,x\n2,"pipe 3\\"",8\n3,"nut",9\n', "n t x", [["2", 'pipe 3"', "8"], ["3", "nut", "9"]]),
        ('n;t\n1;"a \\"b\\" \\\\"\n', "n t", [["1", 'a "b" \\']]),
        ('n,t\n1,"C:\\dir\\"\n2,"x"\n', "n t", [["1", "C:\\dir\\"], ["2", "x"]]),
        ('n\tt\n1\t"a\nb" \n', "n t", [["1", "a\nb "]]),
        ("t,n\n'a,b',2\n'it''s',3\n", "t n", [["a,b", "2"], ["it's", "3"]]),
        ("t,n\n'90s,2\nrock 'n' roll,3\n'tis,4\n", "t n", [["'90s", "2"], ["rock 'n' roll", "3"], ["'tis", "4"]]),
        ("t\1n\na,b\0012\n", "t n", [["a,b", "2"]]),
        ("x;y\nr1;1;2\n", "x y", [["r1", "1", "2"]]),
        ('"x","y"\n"1","a","b"\n"2","c","d"\n', "x y", [["1", "a", "b"], ["2", "c", "d"]]),
        ('"x"\n"r1",1\n"r2",3\n', "x", [["r1", "1"], ["r2", "3"]]),
        ("1\t0.1,0.2,0.3\n2\t0.4,0.5,0.6\n", None, [["1", "0.1,0.2,0.3"], ["2", "0.4,0.5,0.6"]]),
        ('a,b,c\n2,"say \\", ok",8\n3,x,y\n', "a b c", [["2", 'say ", ok', "8"], ["3", "x", "y"]]),
        ('a\tb\tc\n1\t"\ta\n2\t"\tc\n', "a b c", [["1", '"', "a"], ["2", '"', "c"]]),
        ("a,b\n'a,b',2\n'O\\'Neil',3\n", "a b", [["a,b", "2"], ["O'Neil", "3"]]),
        ("a,b,c\n1,x\\,y,2\n2,z,3\n", "a b c", [["1", "x,y", "2"], ["2", "z", "3"]]),
        ("1,5;2,5;3,5\n", None, [["1,5", "2,5", "3,5"]]),
        (f"{TEN}\n{TEN}\n", None, [TEN.split("|")] * 2),
        ("#id,name\n#1,a\n2,b\n", "#id name", [["#1", "a"], ["2", "b"]]),
        ("full name\nAda Lovelace\nBo Jo\n", None, [["full name"], ["Ada Lovelace"], ["Bo Jo"]]),
    ],
    ids=range(21),
)
def test_read_rightly_without_options_or_warnings(make, text, header, rows):
    assert read(make(text.encode()), header=bool(header)) == (header and header.split(), rows, [])


@pytest.mark.parametrize(
    ("text", "words", "remedy"),
    [
        ('n\tt\n1\t"Stop" she said\n', "quote=None", {"quote": None}),
        (f'n,t,x\n{PADDING}1,"Stop" she said,2\n', "quote=None", {"quote": '"'}),
        ("t,n\n'a',2\n'b',3\n", "`quote`", {"quote": "'"}),
        ("id   name\n1    Ada\n22   Bo\n", "`sep`", {"sep": ","}),
        ('n, t\n1, "Bo, jr"\n2, Cy\n3, Di\n', "`quote`", {"quote": '"'}),
        ('n, t\n1, "Bo, jr"\n2, Cy\n3, Di\n', "`skipinitialspace`", {"skipinitialspace": True}),
        ('n, t, x\n1,  "Bo, jr"\n', "`skipinitialspace`", {"skipinitialspace": True}),
        *((f"id{mark}name\n1{mark}Ada\n2{mark}Bo\n", "`sep`", {"sep": mark}) for mark in "#@!\x1e"),
        ("id#name\n1#Ada\n2#Bo, jr\n3#Cy\n4#Di\n5\n", "`sep`", {"sep": "#"}),
        ('id\tj\n1\t{"a":"x\\"y"}\n2\t"q\\"r"\n', "escape=", {"quote": '"'}),
        (f'n,t,x\n{PADDING}2,"say \\", ok",8\n', "escape=", {"escape": "\\"}),
        ("#exported,v3\na,b\n1,2\n3,4\n", "`comment`", {"comment": "#"}),
        ("a,b\n1,2\n# exported, v3\n3,4\n", "`comment`", {"comment": "#"}),
        ("x y\n1 2.5\n3 4\n", "`sep`", {"sep": " "}),
        ("# exported, v3\nid,name\n1,a\n2,b\n", "`comment`", {"comment": "#"}),
        ("# exported, v3\nfirst,last\na,b\n", "`comment`", {"comment": "#"}),
        (f'n,t,x\n{PADDING}# 5" pipe\n3,4,5\n', "`comment`", {"comment": "#"}),
    ],
    ids=range(20),
)
def test_doubt_is_one_warning_until_an_option_settles_it(make, text, words, remedy):
    path = make(text.encode())
    *found, (message,) = read([path, path])
    sep = "\t" if "\t" in text else ","
    header, *rows = csv.reader(io.StringIO(text), delimiter=sep)
    assert (found, words in message) == ([header, 2 * rows], True)
    assert read(path, **remedy)[2] == []


@pytest.mark.parametrize("fn", [list, ba.Batch.count])
@pytest.mark.parametrize("rows", ['2,"pipe 3\\"",8\n3,"nut",9\n', '1,"Tall,a\n2,b,c\n3,"Short,d\n'])
def test_rows_that_run_together_far_below_the_first(make, fn, rows):
    path = make(f"n,t,x\n{PADDING}{rows}".encode())
    with pytest.raises(ba.FormatError, match=r"byte 90006 .*`quote`.*`escape`"):
        list(ba.csv(path).map(fn))
    assert len(read(path, quote='"')[1]) == 9001


def test_a_title_one_field_short_is_not_taken_for_a_header_of_r(make):
    with pytest.raises(ba.FormatError, match="`skip`"):
        read(make(b"Sales;EU\ncountry;2019;2020\nde;1;2\nfr;3;4\n"))


def test_comments(make):
    path = make(b'# exported, v3\r\n\r\n# by "me\r\nid,t,x\r\n# 5,"pipe\r\n1,"a\r\n# b",\r\n#\xff')
    assert read(path, comment="#") == (["id", "t", "x"], [["1", "a\r\n# b", ""]], [])
    with pytest.raises(ba.FormatError, match="`comment`"):
        read(path)


def test_sep_and_dicts(make):
    paths = [make(b"a;b\n1;2\n", "one"), make(gzip.compress(b"b\ta\n3\t4\n"), "two")]
    found = list(ba.csv(paths, dicts=True).map(lambda batch: (batch.sep, list(batch))))
    assert found == [(";", [{"a": "1", "b": "2"}]), ("\t", [{"b": "3", "a": "4"}])]
    assert not hasattr(next(ba.lines(paths).map(lambda batch: batch, workers=0)), "sep")
    assert "keeps only the last" in read(make(b"a,a\n1,2\n"), dicts=True)[2][0]


@pytest.mark.parametrize("row", ["1", "1,2,3"])
def test_a_dict_of_another_width_is_a_bad_record(make, row):
    with pytest.raises(ba.FormatError, match=r"line 4\) has [13] field.*header has 2"):
        read(make(f"a,b\n1,2\n1,2\n{row}\n1,2\n1,2\n".encode()), dicts=True)


@pytest.mark.parametrize("options", CARRIERS, ids=str)
@pytest.mark.parametrize("packing", [bytes, gzip.compress])
@pytest.mark.parametrize("later", [b"b,a\n1,2\n", b"1,2\n3,4\n"])
def test_headers_that_differ_are_one_warning_in_the_caller(make, options, packing, later):
    paths = [make(packing(b"a,b\n1,2\n"), "first"), *(make(packing(later), f"later{n}") for n in range(6))]
    with pytest.warns(ba.FormatWarning, match=r"first and .*later\d differ.*`dicts`.*`header`") as caught:
        assert ba.csv(paths).reduce(ba.Batch.count, operator.add, **options) == 7
    assert [warning.filename for warning in caught] == [__file__]


def test_warnings_from_a_pipe_and_from_share(make):
    data = b'a,b\n1,"x" y\n'
    assert len(read(io.BytesIO(data))[2]) == 1
    with pytest.warns(ba.FormatWarning, match="quote=None"), ba.csv(make(data)).share() as shared:
        assert [row for batch in shared for row in batch] == [["1", "x y"]]


@pytest.mark.parametrize(
    "options",
    [
        {"quote": "ab"},
        {"quote": ",", "sep": ","},
        {"escape": 1},
        {"comment": ""},
        {"dicts": True, "header": False},
        {"skipinitialspace": 1},
        {"skipinitialspace": True, "quote": " "},
    ],
    ids=str,
)
def test_bad_arguments(make, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ba.csv(make(b""), **options)


@pytest.mark.parametrize(
    ("name", "text", "sep", "warns"),
    [
        ("a.csv", "1,a|b|c\n2,d|e|f\n", ",", True),
        ("A.CSV.bgz", "1,a|b\n2,d|e\n", ",", True),
        ("a.csv", "1,a|b|c\n2,d|e\n", ",", False),
        ("a.csv", "1,a;b;c\n2,d;e;f\n", ";", True),
        ("a.csv", "1,5;2,5;3,5\n4,5;5,5;6,5\n", ";", False),
        ("a.csv", "1,5;a;b\n2,5;c;d\n", ";", False),
        ("a.csv", "1|a|b\n2|c|d\n", "|", False),
        ("a.csv", '"a,b"|c|d\n"e,f"|g|h\n', "|", False),
        ("a.tsv", "a, b\nc, d\n", "\t", True),
        ("a.tsv", "a, b\nc\nd\n", "\t", False),
        ("a.tsv", "1\ta, b\n2\tc, d\n", "\t", False),
        ("a.tsv", '"a","b"\n"c","d"\n', ",", False),
    ],
)
def test_a_suffix_is_trusted_where_its_separator_fits(make, name, text, sep, warns):
    _, rows, messages = read(make(text.encode(), name), header=False)
    assert rows == list(csv.reader(io.StringIO(text), delimiter=sep))
    assert ["`sep`" in message for message in messages] == [True] * warns


@pytest.mark.parametrize(("first", "row"), [("id,name", ["1", "Ada"]), ("name", ["1,Ada"])])
def test_a_header_tells_one_column_from_a_misnamed_table(make, first, row):
    *found, (message,) = read(make(f"{first}\n1,Ada\n".encode(), "a.tsv"))
    assert (found, "`sep`" in message) == ([first.split(","), [row]], True)


@pytest.mark.parametrize("value", ["#ff0000", "ada@example.org", "1/2/2024", "10:01"])
def test_one_column_is_not_doubted_for_its_punctuation(make, value):
    assert read(make(f"{value}\n{value}\n".encode()), header=False) == (None, [[value]] * 2, [])


def test_lines_of_spaces_are_left_out(make):
    data = b' \n\t \r\na,b\n  \n1, \n" \n \n",2\n \t'
    for source in (make(data), io.BytesIO(data)):
        assert read(source, dicts=True) == (["a", "b"], [{"a": "1", "b": " "}, {"a": " \n \n", "b": "2"}], [])
    assert read(make(b'a\tb\n \n\t\n" "\n'))[1] == [["", ""], [" "]]
    assert read(make(b"a b\n \n"), sep=" ")[1] == [["", ""]]


def test_skipinitialspace(make):
    data = b'a,  "b,\n c"\n   \n "d" , e "f\n'
    for rows in every_cut(ba.csv(make(data), header=False, skipinitialspace=True), len(data)):
        assert rows == [["a", "b,\n c"], ["d ", 'e "f']]
    aligned = make(b'  id  name\n  \n   1  "a b"\n')
    assert read(aligned, sep=" ", skipinitialspace=True) == (["id", "name"], [["1", "a b"]], [])
    with pytest.raises(ba.FormatError, match="`skipinitialspace`"):
        read(make(b'id, name\n1, "a, b"\n2, "c, d"\n'))
