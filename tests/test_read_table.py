"""A table reads the same however it was saved, or else the error says where and why."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import nan

from tinygrad_bp import datasets
from tinygrad_bp.datasets import read_table, rows


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def read(text, /, **options):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        table = read_table(path, **options)
        return {name: table[name].tolist() for name in table.names}

    return read


def test_the_tutorials_formats(read):
    table = read_table(Path(datasets.__file__).parent / "iris.dat")
    x, y = datasets.iris()
    assert (np.column_stack(list(table.columns.values())) == np.column_stack([x, y + 1])).all()
    found = read("1,4,7,-12.5,0\n2,10,2,88.25,1\n")
    assert list(found.values()) == [[1, 2], [4, 10], [7, 2], [-12.5, 88.25], [0, 1]]


NAMES = ["length (cm)", "größe", "重量", "вид", "a, b", "x2", "class"]
LABELS = [["cat", "dog"], ["New York", "São Paulo", "東京"], ["a; b", "c, d", 'say "hi"']]


@settings(max_examples=settings().max_examples * 12)
@given(st.randoms(use_true_random=True))
def test_any_way_of_saving_gives_the_same_table(read, random):
    count, pick = random.randint(8, 70), random.choice
    separator = pick(",;\t ")
    columns = {}
    for name in random.sample(NAMES, random.randint(2, 6)):
        kind = pick(["whole", "fraction", "text"] if columns else ["fraction"])
        labels = pick(LABELS)
        columns[name] = [
            labels[i % len(labels)] if kind == "text"
            else random.randint(-50, 5000) + (kind == "fraction") * pick([0.5, 0.25])
            for i in range(count)
        ]  # fmt: skip
        if random.random() < 0.3 and len(columns) > 1:
            columns[name][random.randrange(count)] = "" if kind == "text" else nan
    columns = dict(random.sample(list(columns.items()), len(columns)))
    has_header, quote_all, comma, padded = (random.random() < p for p in (0.7, 0.2, 0.4, 0.3))
    missing = pick(["NA", "n/a"] + [""] * (separator != " "))

    def written(value):
        text = missing if value in ("", nan) else str(value)
        text = text.replace(".", ",") if comma and not isinstance(value, str) else text
        if quote_all or separator in text or '"' in text:
            text = '"' + text.replace('"', '""') + '"'
        return f" {text} " if padded else text

    cells = [list(columns)] * has_header + list(zip(*columns.values(), strict=True))
    ending = pick(["", "", separator])
    lines = [separator.join(map(written, row)) + ending for row in cells]
    for _ in range(random.randint(0, 2)):
        lines.insert(random.randint(2, len(lines)), pick(["", "  ", separator * len(columns)]))
    if has_header:
        padding = separator * (len(columns) - 1)
        lines[:0] = pick(
            [[], [], ["Measurements"], ["My data, spring term", ""], ["Survey" + padding, padding]]
        )
    newline = pick(["\n", "\r\n", "\r"])
    text = pick(["", "\ufeff"]) + newline.join(lines) + pick(["", newline])

    found = read(text)
    assert list(found) == (
        list(columns) if has_header else [f"column {i + 1}" for i in range(len(columns))]
    ), text
    np.testing.assert_equal(list(found.values()), list(columns.values()), text)


CLEAN = {"size": [1234.5, -2.0, 3.0, 4.0], "kind": ["cat", "sea lion", "cat", "sea lion"]}


@pytest.mark.parametrize(
    "text",
    [
        'size,kind\n"1,234.5",cat\n−2,sea lion\n３,Cat\n4e0,sea\u00a0 lion\n',
        "sep=;\nsize;kind\n1.234,5;cat\n(2);sea lion\n3;cat.\n4;sealion\n",
        "size\tkind\n1 234,5 cm\tcat\n-2 cm\tsea lion\n3cm\tcat\x00\n4 cm\tsea lion\n",
        "```\nsize,kind\n$1234.5,cat\n-$2,sea lion\n$3,cat\n$4,sea lion\n```\n",
        "Exported,today\n\nsize,kind\n1234.5,cat\n-2,sea lion\n3,cat\n4,sea lion\n,\n",
        ",size,kind,\n,1234.5,cat,\n,-2,sea lion\n,3,cat,,\n,4,sea lion,\n",
        'size \t kind\n1234.5\t\tcat\n-2   "sea lion"\n3 cat\n4\t"sea lion"\n',
    ],
)
def test_more_spellings(read, text):
    assert read(text) == CLEAN


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",a,b\n0,1.5,x\n1,2.5,x\n", {"column 1": [0, 1], "a": [1.5, 2.5], "b": ["x", "x"]}),
        ('"a" "b"\n"1" 1.5 x\n"2" 2.5 x\n', {"column 1": [1, 2], "a": [1.5, 2.5], "b": ["x", "x"]}),
        ("0,1,y\n1.5,2.5,1\n3.5,4.5,0\n", {"0": [1.5, 3.5], "1": [2.5, 4.5], "y": [1, 0]}),
        ("colour,kind\nred,a\nred,b\n", {"colour": ["red", "red"], "kind": ["a", "b"]}),
        (
            "red,a\nred,b\nblue,a\n",
            {"column 1": ["red", "red", "blue"], "column 2": ["a", "b", "a"]},
        ),
        ("x\n1.5\n2\n", {"x": [1.5, 2]}),
        ("town\nNew York\nSan Jose\n", {"town": ["New York", "San Jose"]}),
        ("n,v\na,1\nb,2\nc,4\nTotal,7\n", {"n": ["a", "b", "c"], "v": [1, 2, 4]}),
        ("n,v\na,1\nb,2\nc,4\nSumme,7\n", {"n": ["a", "b", "c"], "v": [1, 2, 4]}),
        ("a;b\n1,234;0,5\n2,345;1\n", {"a": [1.234, 2.345], "b": [0.5, 1]}),
        (
            "n,v\na,1\nb,2\nc,6\nd,3\nMean,3\nSD,2\nSource: us,\n",
            {"n": list("abcd"), "v": [1, 2, 6, 3]},
        ),
        (
            "age,size\n20,2 bed flat\n21,3 bed house\n",
            {"age": [20, 21], "size": ["2 bed flat", "3 bed house"]},
        ),
        ("a,,c\n1,2,u\n4,5,v\n", {"a": [1, 4], "column 2": [2, 5], "c": ["u", "v"]}),
        ("Exported,today,\n\na,b,c\nx,y,z\n", {"a": ["x"], "b": ["y"], "c": ["z"]}),
        ("1stFlr,3PA,lot\n1,2,3\n4,5,6\n", {"1stFlr": [1, 4], "3PA": [2, 5], "lot": [3, 6]}),
        (
            '"a" "b"\n"Fiat 1" 1 2\n"Volvo" 3 4\n',
            {"column 1": ["Fiat 1", "Volvo"], "a": [1, 3], "b": [2, 4]},
        ),
        (
            '18.0   8\t"a b c"\n15.5   6\t"d"\n',
            {"column 1": [18, 15.5], "column 2": [8, 6], "column 3": ["a b c", "d"]},
        ),
        (
            'n,text\n1,"Good.\nFast, cheap"\n2,x\n',
            {"n": [1, 2], "text": ["Good. Fast, cheap", "x"]},
        ),
        ("T\na\tb\n4,5\t145,0\n2,5\t362,0\n", {"a": [4.5, 2.5], "b": [145, 362]}),
        ("a,b\n1st,1\n2nd,2\n", {"a": ["1st", "2nd"], "b": [1, 2]}),
    ],
)
def test_layouts(read, text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,x\ntwo,y\n3,x\n", r"line 3, column 1 \('a'\): 'two' is not a number"),
        ("oops,x\n1,x\n2,y\n3,x\n", "line 1, column 1: 'oops' is not a number"),
        ("1,oops\n2,5\n3,6\n", "line 1, column 2.*header="),
        ("a,b\n1,2\n3,inf\n5,6\n", "line 3, column 2"),
        ("a,b\n1,2\n3,1e999\n5,6\n", "line 3, column 2.*too large"),
        ("a,b\n1,2\n3,1_0\n5,6\n", "line 3, column 2"),
        ("a,b\n1,2 cm\n3,4 m\n5,6\n7,8 cm\n", "line 3, column 2.*in cm"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n9,1,2\n", "line 3, column 3.*2 cells"),
        ("4,5\n1,2,3\n6,7,8\n9,1,2\n", "line 1, column 3"),
        ("a,b\n1,2\n3,4,5\n6,7\n8,9\n", "line 3, column 3.*3 cells"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line [12]"),
        ("a,b\n7,5,x\n3,5,y\n", "line [12]"),
        ("x\n1,5\n2,5\n", "decimal commas"),
        ('a,b\n1,x\n2,"y\n3,x\n4,y\n', "line 3, column 2.*quote"),
        ('a,b\n"1,234",x\n"2,345",x\n', "line 2, column 1.*decimal="),
        ("a;b\n950;x\n1.200;x\n", "line 3, column 1.*decimal="),
        ("a;b\n1,5;x\n2.5;x\n3,5;x\n", "line 3, column 1.*decimal mark"),
        ("2019,2020,kind\n" + "1,2,x\n3,4,y\n" * 12, "line 1, column 1.*header="),
        (
            "land,2019,2020\n" + "".join(f"n{i},1.5,{i}\n" for i in range(9)),
            "line 1, column 2.*header=",
        ),
        ("age,y\n20,y\n30,n\n", "line 1, column 1.*header="),
        ("a;b\n250.000 €;3\n180.500 €;2\n", "line 2, column 1.*decimal="),
        ("a,b\n1.5,x\n-,x\n-,x\n-,x\n2.5,x\n", "line 3, column 1"),
        ("7,31,kind\n" + "1,2,x\n3,4,y\n" * 12, "line 1, column 3.*header="),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        ("a,b\n", "no rows"),
        ("\n \n", "no rows"),
        ("a,b\n1,é\n".encode("cp1252"), "line 2.*encoding="),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(read, text, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read(text)


def test_options(read):
    assert read("a,b\n1,é\n".encode("utf-16"), encoding="utf-16") == {"a": [1], "b": ["é"]}
    assert read("a;b\n1.200;x\n950;x\n", decimal=",")["a"] == [1200, 950]
    assert read("x\n1,5\n", separator=";") == {"x": [1.5]}
    assert read("1,2\n3,4\n", header=True) == {"1": [3], "2": [4]}
    assert read("a,b\nc,d\n", header=False)["column 1"] == ["a", "c"]
    assert read("a,b,c\n1,2,Aa\n2,x,aa\nmore,3,aa\n", text=["A"], ignore=["b"], keep_case=True) == {
        "a": ["1", "2", "more"],
        "c": ["Aa", "aa", "aa"],
    }


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.csv", "wb") as file:
        file.truncate(rows.LARGEST_FILE + 1)
    with pytest.raises(ValueError, match="200 MB"):
        read_table(tmp_path / "huge.csv")


def test_what_only_looks_like_a_total_or_a_unit_stays(read):
    assert len(read("r,v\n" + "good,1\npoor,2\n" * 3 + "average,5\n")["v"]) == 7
    streets = [f"{i} {'Oak St' if i % 2 else 'Elm Rd'}" for i in range(20)]
    assert read("at,v\n" + "".join(f"{street},1\n" for street in streets))["at"] == streets


def as_file(*columns, header=True):
    names = [tuple("abcd"[: len(columns)])] if header else []
    return "".join(",".join(map(str, row)) + "\n" for row in [*names, *zip(*columns, strict=True)])


MIXED = {
    "codes": [f"QX {900 + i}" if i % 4 == 0 else str(70311 + 7 * i) for i in range(60)],
    "levels": ["3+", "0", "0", "1", "0", "2"] * 10,
    "a word as a level": ["more", "2", "4"] * 20,
    "sizes": [f"{i % 3 + 1} RK" if i % 10 == 0 else f"{i % 14 + 1} Rooms" for i in range(60)],
    "seats": [f"{i // 3 + 1}{'ABC'[i % 3]}" for i in range(60)],
    "a word above a unit": ["inj"] * 3 + ["2bar"] * 57,
    "a word among units": ["inj", "2bar", "2bar", "4bar", "2bar"] * 12,
}


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("name", MIXED)
def test_levels_and_codes_are_labels(tmp_path, name, header):
    path, numbers = tmp_path / "t.csv", [i + 0.5 for i in range(60)]
    path.write_text(as_file(numbers, MIXED[name], header=header))
    table = read_table(path)
    assert [table[1].tolist(), table[2].tolist()] == [numbers, MIXED[name]]
    assert [note.startswith(f"read {table.names[1]!r} as labels") for note in table.notes] == [True]


@pytest.mark.parametrize(
    "cells",
    [
        [1, 2, 3] * 19 + [1, 2, "oops"],
        [*range(20, 70), *["unknown", "refused"] * 5],
        [0.5, 1.5, "more"] * 20,
        [1, 2, "-"] * 20,
        [*range(50), *[f"{i} kg" for i in range(10)]],
        [*[f"{i} cm" for i in range(58)], "2 m", "1 m"],
        [*range(58), "l2", "O3"],
        [f"{50 + i} {'kg' if i % 12 else 'kgs'}" for i in range(60)],
        [f"{50 + i} {'kg' if i % 2 else 'lb'}" for i in range(60)],
        [*range(48), *[f"{i} months" for i in range(9)], "3 weeks", "unknown", "4O"],
        [1, 2, "#DIV/0!"] * 20,
    ],
)
def test_strays_among_measurements_are_one_error_that_names_each_column(read, cells):
    with pytest.raises(
        ValueError, match=r"column 1 \('a'\).* not a number.*column 3 \('c'\).*--text"
    ):
        read(as_file(cells, range(60), cells))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-8"])
def test_a_byte_order_mark_gives_the_encoding(read, encoding):
    assert read("\ufeffa\tb\r\n1\té\r\n".encode(encoding)) == {"a": [1], "b": ["é"]}


def test_names_that_are_numbers_unlike_the_data_are_noticed(read):
    rows = "".join(f"0.{i},0.{9 - i},0.{i}5\n" for i in range(9))
    with pytest.raises(ValueError, match="could be names"):
        read("400.5,415,433\n" + rows)
    with pytest.raises(ValueError, match="could be names"):
        read("1991,1992,1994,1995\n" + "0,900,3000,7\n4000,0,1,2500\n" * 3)
    assert len(read("0.1,0.5,1.5\n" + rows)["column 1"]) == 10


@pytest.mark.parametrize("second", [[0, 1] * 5, ["u", "v"] * 5])
def test_a_header_that_is_repeated_is_skipped(read, second):
    part = as_file([1, 2] * 5, [3, 4] * 5, second)
    assert read(part * 3) == read(as_file([1, 2] * 15, [3, 4] * 15, second * 3))


def test_one_name_that_is_also_a_label_does_not_make_a_header_data(read):
    with pytest.raises(ValueError, match=r"line 1, column 1.*header="):
        read("colour,size,spam\n" + "red,big,spam\nblue,small,ham\n" * 15)


def test_a_padded_title_above_a_table_without_a_header_is_no_row(read):
    rows = "x,1,2.5\ny,2,3.5\nx,3,4.5\n"
    assert read("Report,,\n,,\n" + rows) == read(rows)
