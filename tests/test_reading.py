"""Files as people save them."""

import functools
import hashlib
import http.server
import threading
import zipfile

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import tfrecs
from tests.conftest import CASES, read
from tfrecs.io import tables

HEADER = "user,item,rating,time\n"
BODY = "17850,007,4.5,1700000000\n17850,NA,3,1700086400\n2,nan,5,1700172800\n"
CLEAN = HEADER + BODY
EXPECTED = pd.DataFrame(
    {
        "user": [17850, 17850, 2],
        "item": ["007", "NA", "nan"],
        "time": [1700000000, 1700086400, 1700172800],
        "rating": [4.5, 3, 5],
    }
)
VARIANTS = {
    "clean": CLEAN,
    **{
        f"separator {s!r}": CLEAN.replace(",", s)
        for s in ("\t", ";", "|", "::", " ", "   ", ", ")
    },
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no header": BODY,
    "no header, a title": "My export\n\n" + BODY,
    "letter case": "User-ID,ISBN,Book-Rating,TIMESTAMP\n" + BODY,
    "recbole": "user_id:token,item_id:token,rating:float,timestamp:float\n" + BODY,
    "empty rows": "\n" + HEADER + "\n,,,\n  \n" + BODY + ",,,\n\n",
    "title": "Sales report, 2024\nUser,all\n\n" + CLEAN,
    "title outside ASCII": "売上 😀\u2028Année\n\n" + CLEAN,
    "padded title": "Sales report,,,\nMade on,2024-01-01,,\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "stray spaces": CLEAN.replace(",", " , "),
    "float ids": CLEAN.replace("17850,", "17850.0,", 1),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "decimal comma": CLEAN.replace(",", ";").replace("4.5", "4,5"),
    "trailing separator": HEADER + BODY.replace("\n", ",\n"),
    "repeated header with a mark": CLEAN.replace("\n2,", f"\n\ufeff{HEADER}2,"),
    **{
        f"tags {tags!r}, header {bool(top)}": top + BODY.replace("\n", f",{tags}\n")
        for tags in ("a;b", "a;b;c;d;e;f", "a::b", "a\tb", "a|b|c")
        for top in ("user,item,rating,time,tags\n", "")
    },
    "commas in a semicolon file": BODY.replace(",", ";").replace("\n", ";a,b,c,d,e\n"),
    "a quote left open": HEADER.replace("\n", ",note\n")
    + BODY.replace("\n", ",x\n").replace(",x", ',"x', 1),
    "repeated header": CLEAN.replace("\n2,", f"\n{HEADER}2,"),
    "other columns": "note,"
    + HEADER
    + "".join(f'"a,\nb",{row}\n' for row in BODY.split()),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_messy_file_reads_as_the_clean_one(variant, tmp_path):
    data = read(tmp_path, VARIANTS[variant])
    pd.testing.assert_frame_equal(data.to_frame(), EXPECTED)
    assert not data.dropped


@pytest.mark.parametrize(
    "suffix",
    ["csv.gz", "csv.zip", "csv.xz", "csv.bz2", "parquet", "xlsx", "ods", "jsonl"],
)
def test_every_format_reads_the_same(suffix, tmp_path):
    path = tmp_path / f"rows.{suffix}"
    writers = {
        "parquet": EXPECTED.to_parquet,
        "xlsx": functools.partial(EXPECTED.to_excel, startrow=2, startcol=1),
        "ods": functools.partial(EXPECTED.to_excel, engine="odf"),
        "jsonl": functools.partial(EXPECTED.to_json, orient="records", lines=True),
    }
    writers.get(suffix, EXPECTED.to_csv)(path, index=False)
    pd.testing.assert_frame_equal(tfrecs.read(path).to_frame(), EXPECTED)


@pytest.mark.parametrize("sep", [",", "\t", "::"])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_block_may_end_anywhere_in_a_field_of_several_lines(
    sep, place, tmp_path, monkeypatch
):
    monkeypatch.setattr(tables, "BLOCK", 1000)
    notes = ['one\ntwo, "three", four\n\nfive', "plain", "a,\nb", '12"\n']
    frame = pd.DataFrame({"user": range(500), "item": range(7, 507)})
    frame.insert(place, "note", [notes[n % 4] + "x" * (n % 13) for n in range(500)])
    text = frame.to_csv(index=False, sep="\x01").replace("\x01", sep)
    with pytest.warns(UserWarning, match="one row"):
        data = read(tmp_path, text)
    pd.testing.assert_frame_equal(data.to_frame(), frame[["user", "item"]])
    assert not data.dropped


def test_a_stray_quote_in_a_tsv_swallows_nothing():
    data = tfrecs.read(CASES / "listens_stray_quote.tsv", item=5)
    assert len(data) == 6 and {'"Half a quote', 'Long mix 12"'} < set(data.items)


def test_a_separator_that_does_not_split_the_header_is_not_the_separator():
    path = CASES / "tags_with_semicolons.csv"
    expected = pd.read_csv(path).iloc[:, :3].set_axis(["user", "item", "time"], axis=1)
    pd.testing.assert_frame_equal(tfrecs.read(path).to_frame(), expected)


@pytest.mark.parametrize("name", ["by_day", "with_leftovers"])
def test_a_folder_of_parquet_reads_as_arrow_reads_it(name):
    expected = tfrecs.Interactions(pd.read_parquet(CASES / name)).to_frame()
    assert len(expected) == 6 and "time" in expected
    pd.testing.assert_frame_equal(tfrecs.read(CASES / name).to_frame(), expected)


@pytest.mark.parametrize(
    "shard", ["0.parquet", "0.pq", "000000_0", "0.csv", "0.csv.gz"]
)
def test_folder_names_are_columns_and_leftovers_are_skipped(shard, tmp_path):
    for label, item in enumerate("ab"):
        (folder := tmp_path / f"label={label}").mkdir()
        frame = pd.DataFrame({"user": [1], "item": [item]})
        (frame.to_csv if "csv" in shard else frame.to_parquet)(
            folder / shard, index=False
        )
        for leftover in ("_SUCCESS", f"._{shard}", "README.txt"):
            (folder / leftover).write_text("not a table")
    for source in (tmp_path, sorted(tmp_path.glob(f"*/{shard}"))):
        assert tfrecs.read(source).to_frame().to_numpy().tolist() == [
            [1, "a", 0],
            [1, "b", 1],
        ]


def test_one_day_in_a_folder_settles_the_others_and_a_bad_row_names_its_file(tmp_path):
    for name, day in (("a", "01"), ("b", "13")):
        (tmp_path / f"{name}.csv").write_text(
            f"user,item,date\n1,{name},{day}/02/2024\n"
        )
    assert list(tfrecs.read(tmp_path).to_frame().time.dt.month) == [2, 2]
    (tmp_path / "c.csv").write_text("user,item,date\n1,c,14/02/2024\n1,d,soon\n")
    with pytest.raises(ValueError, match=r"c\.csv.*'soon', in data row 2"):
        tfrecs.read(tmp_path)


def test_a_table_whose_name_only_starts_as_a_licence_does_is_read(tmp_path):
    for name in ("books.csv", "licenses_sold.csv"):
        (tmp_path / name).write_text(f"user,item\n1,{name}\n")
    (tmp_path / "LICENSE.txt").write_text("not a table")
    assert list(tfrecs.read(tmp_path).items) == ["books.csv", "licenses_sold.csv"]


def test_a_zip_from_a_mac(tmp_path):
    with zipfile.ZipFile(tmp_path / "rows.zip", "w") as archive:
        archive.mkdir("export")
        archive.writestr("export/rows.csv", CLEAN)
        archive.writestr("export/.DS_Store", b"\0\1")
        archive.writestr("__MACOSX/export/._rows.csv", b"\0\5")
    pd.testing.assert_frame_equal(
        tfrecs.read(tmp_path / "rows.zip").to_frame(), EXPECTED
    )


@pytest.mark.parametrize("reader", [tfrecs.read, tfrecs.Interactions])
def test_tables_of_other_libraries(reader):
    columns = EXPECTED.to_dict("list")
    categorical = pl.DataFrame(columns).cast({"item": pl.Categorical})
    for table in (pl.DataFrame(columns), categorical, pa.table(columns)):
        pd.testing.assert_frame_equal(reader(table).to_frame(), EXPECTED)
    matrix = scipy.sparse.csr_matrix(([2, 0, -1], ([0, 0, 3], [1, 2, 1])))
    assert reader(matrix).to_frame().to_numpy().tolist() == [
        [0, 1, 2, 1],
        [3, 1, -1, 0],
    ]


@pytest.mark.parametrize("cell", [[0, 1], {"size": "S"}, b"\xff"], ids=str)
@pytest.mark.parametrize("gaps", [0, 60])
def test_other_columns_may_hold_anything(cell, gaps, tmp_path):
    frame = pd.DataFrame({"user": 1, "item": 2, "other": [None] * gaps + [cell] * 2})
    frame.to_parquet(tmp_path / "rows.parquet")
    for source in (frame, tmp_path / "rows.parquet"):
        assert len(tfrecs.read(source)) == gaps + 2
        with pytest.raises(ValueError, match=r"no column 'who'.*'other'"):
            tfrecs.read(source, user="who")


def test_json_keeps_large_integers_beside_gaps(tmp_path):
    text = '{"user": 9007199254740993, "item": "a"}\n{"item": "b"}\n'
    with pytest.warns(UserWarning, match="Dropped 1"):
        assert list(read(tmp_path, text, "rows.jsonl").users) == [2**53 + 1]


def test_several_files_share_their_ids_and_their_clock(tmp_path):
    (tmp_path / "a.csv").write_text("user,item,time\n1,a,1700000000000\n")
    (tmp_path / "b.tsv").write_text("item\tuser\tdate\nb\t1.0\t2023-01-05\n")
    (tmp_path / "shards").mkdir()
    pd.DataFrame({"user": [1], "item": ["c"], "time": [1800000000]}).to_parquet(
        tmp_path / "shards/0.parquet"
    )
    data = tfrecs.read([tmp_path / "a.csv", tmp_path / "b.tsv", tmp_path / "shards"])
    assert list(data.users) == [1]
    assert tfrecs.Popularity(data).history_of(1) == ["b", "a", "c"]


@pytest.mark.parametrize(
    "dates",
    [
        ["2024-02-01", "2024-01-13"],
        ["01/02/2024", "13/01/2024"],
        ["2/1/2024 0:00", "1/13/2024 12:00 AM"],
        ["01.02.24", "13.01.24"],
        ["2024/02/01", "2024/01/13"],
        ["1 Feb 2024", "January 13 2024"],
        ["2024-02-01T01:00:00+01:00", "2024-01-13T00:00:00Z"],
        ["1706745600000", "1705104000"],
    ],
)
def test_date_spellings(dates, tmp_path):
    data = read(tmp_path, f"user,item,date\nu,a,{dates[0]}\nu,b,{dates[1]}\n")
    assert list(data.to_frame().time) == [
        pd.Timestamp("2024-02-01"),
        pd.Timestamp("2024-01-13"),
    ]


def test_day_and_month_are_never_swapped_silently(tmp_path):
    text = "user,item,date\nu,a,01/02/2024\n"
    with pytest.raises(ValueError, match=r"ambiguous.*dayfirst="):
        read(tmp_path, text)
    assert read(tmp_path, text, dayfirst=True).to_frame().time[0].month == 2
    assert read(tmp_path, text, dayfirst=False).to_frame().time[0].month == 1
    with pytest.raises(ValueError, match="not times"):
        read(tmp_path, text + "u,b,13/02/2024\n", dayfirst=False)
    with pytest.raises(ValueError, match="mix day-first"):
        read(tmp_path, text + "u,b,13/02/2024\nu,c,02/13/2024\n")


def test_an_undecodable_file_names_itself_and_the_option(tmp_path):
    text = "user,item\nu,café\n".encode("latin-1")
    with pytest.raises(ValueError, match=r"rows\.csv.*encoding="):
        read(tmp_path, text)
    assert list(read(tmp_path, text, encoding="latin-1").items) == ["café"]


def test_an_undecodable_byte_late_in_a_file_is_shown_in_its_row(tmp_path):
    text = "user,item\n" + "u,a\n" * 100_000 + "u,café\nu,b\n"
    with pytest.raises(ValueError, match=r"u,caf\\xe9.* is not utf-8"):
        read(tmp_path, text.encode("latin-1"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_wide_characters_survive_a_long_file(encoding, tmp_path):
    items = [f"ｶﾌｪ😀{number}" for number in range(30_000)]
    text = "".join(f"ｕ§{item}\r\n" for item in items).encode(encoding)
    data = read(tmp_path, text, sep="§", encoding=encoding, header=False)
    assert (list(data.users), list(data.items)) == (["ｕ"], items)


@pytest.mark.parametrize("sep", [",", "::", "§", " "])
def test_a_separator_within_quotes_stays_text(sep, tmp_path):
    items = [f"a{sep}b", f"a{sep}{sep}b", f'a"{sep}{sep}b']
    quoted = ['"' + item.replace('"', '""') + '"' for item in items]
    text = f"user{sep}item\n" + "".join(f"u{sep}{item}\n" for item in quoted)
    assert list(read(tmp_path, text, sep=sep).items) == items


def test_incomplete_rows_are_counted(tmp_path):
    with pytest.warns(UserWarning, match="Dropped 3 row"):
        data = read(tmp_path, CLEAN + ",x,1,1700000000\n5, ,,\nTotal: 5 rows\n")
    pd.testing.assert_frame_equal(data.to_frame(), EXPECTED)


def test_ids_that_only_end_in_digits_stay_text(tmp_path):
    data = read(tmp_path, "user,item\nu1,0x10\nu2,+7\n")
    assert (list(data.users), list(data.items)) == (["u1", "u2"], ["0x10", "+7"])


def test_backslash_quotes(tmp_path):
    assert list(read(tmp_path, '"1";"\\"04\\"";"6"\r\n"2";"05";"0"').items) == [
        '"04"',
        "05",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "file is empty"),
        ("user\n1\n", "single column"),
        (HEADER, "empty"),
        ("who,what,n\nann,tea,1\n", r"'who' \(ann\), 'what' \(tea\).*user="),
        ("user_id,customer_id,item\n1,2,3\n", "could be any of.*user="),
        ("ann,tea\nbob,jam\n", "header or data"),
        ("1,2,1\n1,3,0\n", "label=2 or rating=2"),
        ("1,2,3,4\n1,3,5,2\n", "rating could be any"),
        (CLEAN + "1,a,b,4,1700000000\n", "1,a,b,4"),
        ('user,item,note\n1,a,"open\n2,b,x\n3,c,12"\n', "The quote in '\"open'"),
        ("user,item\n1,9.78031E+12\n", "rounded by a spreadsheet"),
        ("user;item;rating\n1;a;1,234\n", "not plain numbers"),
    ],
)
def test_ambiguous_or_broken_files_name_the_cause(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_options_settle_what_is_ambiguous(tmp_path):
    assert len(read(tmp_path, "ann,tea\nbob,jam\n", header=False)) == 2
    assert list(
        read(tmp_path, "who,what\nann,tea\n", user="who", item="WHAT").items
    ) == ["tea"]
    assert list(read(tmp_path, "1,2,1\n1,3,0\n", label=2).to_frame().label) == [1, 0]
    assert list(read(tmp_path, "1,2\n1,3\n", user=1, item=0).users) == [2, 3]
    assert len(read(tmp_path, CLEAN, min_rating=4)) == 2


@pytest.mark.parametrize(
    "name", ["rows.csv.gz", "rows.parquet", "rows.xlsx", "rows.jsonl", "rows.zip"]
)
def test_a_damaged_file_is_named(name, tmp_path):
    with pytest.raises(ValueError, match=name):
        read(tmp_path, "not that format", name)


def test_mostly_single_rows_get_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="100% of the users have one row"):
        read(tmp_path, "".join(f"{n},a\n" for n in range(200)))


def test_movielens_downloads_once(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "ml-1m.zip", "w") as archive:
        archive.writestr(
            "ml-1m/ratings.dat", "1::10::5::978300760\n2::10::3::978302109\n"
        )
    whole = (tmp_path / "ml-1m.zip").read_bytes()
    monkeypatch.setitem(
        tfrecs.datasets._HASHES, "ml-1m", f"sha256:{hashlib.sha256(whole).hexdigest()}"
    )
    (tmp_path / "ml-100k.zip").write_text("an error page")
    (tmp_path / "ml-20m.zip").write_bytes(whole)
    handler = functools.partial(
        http.server.SimpleHTTPRequestHandler, directory=tmp_path
    )
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        get = functools.partial(
            tfrecs.datasets.movielens, cache=tmp_path / "cache", url=url
        )
        try:
            assert get("ml-1m").columns == ["user", "item", "time", "rating"]
            (tmp_path / "ml-1m.zip").unlink()
            assert len(get("ml-1m")) == 2
            for name, cause in {
                "ml-100k": "hash",
                "ml-20m": "hash",
                "ml-10m": "404",
            }.items():
                with pytest.raises(OSError, match=f"{cause}.*download it yourself"):
                    get(name)
        finally:
            server.shutdown()
    assert sorted(path.name for path in (tmp_path / "cache").iterdir()) == [
        "ml-1m",
        "ml-1m.zip",
    ]
