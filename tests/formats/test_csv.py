import csv
import gzip
import io
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blockalloc as ba

from cuts import every_cut, scan, ways_to_cut

HEADER, ROWS = ["id", "name", "price"], [["1", "Zoë", "1,50"], ["2", 'a;b|c\t"d"\nx', "2"], ["3", "", "7"]]


def serial(text, sep=","):
    return [row for row in csv.reader(io.StringIO(text, newline=""), delimiter=sep) if row]


def table(sep=",", newline="\r\n"):
    out = io.StringIO()
    csv.writer(out, delimiter=sep, lineterminator="\r\n").writerows([HEADER, *ROWS])
    return out.getvalue().replace("\r\n", newline)


def read(path, **options):
    batches = list(ba.csv(path, **options).map(lambda batch: (batch.header, list(batch)), workers=0))
    return batches[0][0], [row for _, rows in batches for row in rows]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b'1,"a\n2,b\n"\n3,c\n', [["1", "a\n2,b\n"], ["3", "c"]]),
        (b'1,5" disk\n2,x\n', [["1", '5" disk'], ["2", "x"]]),
        (b'\r\n"a"b,"""",\r\n\r\n""\r', [["ab", '"', ""], [""]]),
        (b"", []),
        (b"\n\r\n", []),
    ],
)
def test_cases(make, data, expected):
    for rows in every_cut(ba.csv(make(data), header=False, quote='"'), len(data)):
        assert rows == expected


@settings(max_examples=500)
@given(text=st.text('a""",,\n\n\ré', max_size=70), header=st.booleans(), packed=st.integers(0, 5), cut=ways_to_cut)
def test_any_text_reads_as_csv_reader_does(tmp_path_factory, text, header, packed, cut):
    path = tmp_path_factory.mktemp("csv") / "input"
    path.write_bytes(gzip.compress(text.encode()) if packed == 5 else text.encode())
    source = ba.csv(path, sep=",", header=header, quote='"')
    if serial(text + "\nz")[-1] == ["z"]:
        assert scan(source, **cut) == serial(text)[header:]
    else:
        with pytest.raises(ba.FormatError, match="not closed"):
            scan(source, **cut)


@pytest.mark.parametrize("options", [{}, {"workers": 3, "threads": True, "sync": True}])
def test_quoted_field_that_looks_like_megabytes_of_rows(make, options):
    rows = "1,2\n" * 700_000
    source = ba.csv(make(f'a,b\n{rows}3,"{rows}"\n{rows}'.encode()))
    assert source.reduce(lambda batch: sum(int(row[0]) for row in batch), operator.add, **options) == 1_400_003


@pytest.mark.parametrize(
    "data",
    [
        *(table(sep).encode() for sep in ",;\t|"),
        table(newline="\n").encode(),
        table(newline="\r").encode(),
        ("sep=;\r\n" + table(";")).encode("utf-8-sig"),
        ('"sep=|"\n' + table("|")).encode(),
        ("\n\n" + table(newline="\n\n")).encode(),
        table("\t").encode("utf-16"),
        gzip.compress(table(";").encode(), mtime=0),
    ],
)
def test_spreadsheet_variants(make, data):
    assert read(make(data)) == (HEADER, ROWS)


@pytest.mark.parametrize("title", ["Sales", "Sales, 2024", "Sales,,", ",,", 'The 5" report', "Sales; all"])
def test_title_above_the_header(make, title):
    path = make(f"{title}\n{table()}".encode())
    with pytest.raises(ba.FormatError, match="`skip`"):
        read(path)
    assert read(path, skip=1) == (HEADER, ROWS)


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("# meta\n" * 30 + "a\tb\n" + "1\t2\n" * 1000, True),
        ("Title: foo\nBy: me\nOn: x\nid,a\n1,2\n", True),
        ("Report,2024,,\nid,a,b,c\n1,2,3,4\n", True),
        ("id,tags|sub\n1,a|b\n2,c|d,\n", True),
        ("1,Up,Animation|Comedy\n2,Heat, The,Action|Crime\n", False),
        ("1,5;a;b\n2,5;c;d\n3,5;e\n", False),
    ],
    ids=range(6),
)
def test_doubt_is_never_settled_by_a_guess(make, text, header):
    with pytest.raises(ba.FormatError, match="`sep`"):
        read(make(text.encode()), header=header)


def test_skip_in_a_cr_only_file_with_a_quoted_line_feed(make):
    assert read(make(b'title\ra,b\r1,"x\ny"\r2,z\r'), skip=1) == (["a", "b"], [["1", "x\ny"], ["2", "z"]])


def test_ambiguous_separator(make):
    path = make(b"1,5;2\n3,5;4\n")
    with pytest.raises(ba.FormatError, match="`sep`"):
        read(path, header=False)
    assert read(path, header=False, sep=";") == (None, [["1,5", "2"], ["3,5", "4"]])


@pytest.mark.parametrize("text", ["name\nAda\nBo; jr\nCy\n", ",a\n0,x\n1,y\n", "a,b\n1,2,\n3,4,\n", "a,b,c\n1\n1,2\n"])
def test_odd_but_clear_tables(make, text):
    assert read(make(text.encode())) == (serial(text)[0], serial(text)[1:])


def test_windows_1252(make):
    path = make(table().encode("cp1252"))
    with pytest.raises(ba.FormatError, match="`encoding`"):
        read(path)
    assert read(path, encoding="cp1252") == (HEADER, ROWS)


def test_unclosed_quote_names_its_offset_even_if_nobody_iterates(make):
    with pytest.raises(ba.FormatError, match="quote at byte 2 "):
        ba.csv(make(b'1,"a\n2,b\n'), header=False).reduce(ba.Batch.count, operator.add)


@pytest.mark.filterwarnings("ignore:the headers:blockalloc.FormatWarning")
def test_each_batch_has_its_own_header_and_a_header_alone_is_no_records(make):
    paths = [make(b"a,b\n1,2\n", "one"), make(b"x,y\n", "two"), make(b"c;d\n3;4\n", "three")]
    assert list(ba.csv(paths).map(lambda batch: (batch.header, batch.open().read()))) == [
        (["a", "b"], b"a,b\n1,2\n"),
        (["c", "d"], b"c;d\n3;4\n"),
    ]
    assert ba.csv(paths[1]).reduce(lambda batch: (batch.header, list(batch)), max) == (["x", "y"], [])


def test_no_field_limit_and_the_global_one_is_untouched(make):
    limit = csv.field_size_limit()
    assert read(make(b"a\n" + b"x" * 10**6)) == (["a"], [["x" * 10**6]])
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow.csv"])
def test_open_suits_dataframe_libraries(make, library):
    read_csv = pytest.importorskip(library).read_csv
    source = ba.csv(make(b"n,text\n" + b"".join(b'%d,"a\nb"\n' % n for n in range(5000))))
    assert source.reduce(lambda batch: len(read_csv(batch.open())["n"]), operator.add, threads=True) == 5000


@pytest.mark.parametrize("options", [{"sep": ",,"}, {"sep": '"'}, {"sep": b","}, {"header": 0}], ids=str)
def test_bad_arguments(make, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        ba.csv(make(b""), **options)
