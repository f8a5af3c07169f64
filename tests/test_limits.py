"""Files are read in bounded memory, or refused before it is spent."""

import gzip
import sys
import zipfile

import openpyxl
import pandas as pd
import pytest

import tfrecs
from tests.conftest import python
from tfrecs import memory

# The kernel ends a process that goes past the cap, or fails its allocation.
CAPPED = """
import resource, sys, psutil, tfrecs
tfrecs.read(sys.argv[1])
cap = psutil.Process().memory_info().data + (400 << 20)
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
for path in sys.argv[2:]:
    try:
        print(len(tfrecs.read(path)))
    except (MemoryError, ValueError) as error:
        print(error)
"""


def packed(path, header, line, count):
    with gzip.open(path, "wb", 1) as file:
        file.write(header.encode())
        for _ in range(count // 1000):
            file.write(line.encode() * 1000)
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_files_larger_than_a_memory_cap(tmp_path):
    note = "x" * 2000
    record = f'{{"user": 1, "item": 2, "note": "{note}"}}\n'
    printed = python(
        CAPPED,
        packed(tmp_path / "small.csv.gz", "user,item\n", "1,2\n", 1000),
        packed(tmp_path / "wide.csv.gz", "user,item,note\n", f"1,2,{note}\n", 250_000),
        packed(tmp_path / "wide.jsonl.gz", "", record, 250_000),
        packed(tmp_path / "long.csv.gz", "user,item\n", "1,2\n", 50_000_000),
        packed(tmp_path / "one_line.csv.gz", "user,item\n1,", note, 250_000),
    ).splitlines()
    assert printed[:2] == ["250000", "250000"]
    assert "GiB left. Pass fewer rows" in printed[2]
    assert "A line is longer than the limit" in printed[3]


def test_a_far_cell_is_refused_before_the_sheet_is_filled_in(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["user", "item"])
    book.active.append([1, 2])
    book.active["XFD1000000"].number_format = "0.00"  # A format alone is harmless.
    book.save(tmp_path / "rows.xlsx")
    assert len(tfrecs.read(tmp_path / "rows.xlsx")) == 1
    book.active["AB1000000"] = "x"
    book.save(tmp_path / "rows.xlsx")
    with pytest.raises(ValueError, match=r"row 1,000,000 and column 28.*stray cell"):
        tfrecs.read(tmp_path / "rows.xlsx")

    pd.DataFrame({"user": [1], "item": [2]}).to_excel(
        tmp_path / "near.ods", engine="odf", index=False
    )
    gap = b'<table:table-row table:number-rows-repeated="999999"><table:table-cell/>'
    with (
        zipfile.ZipFile(tmp_path / "near.ods") as near,
        zipfile.ZipFile(tmp_path / "far.ods", "w") as far,
    ):
        for name in near.namelist():
            end = b"</table:table-row>"
            far.writestr(name, near.read(name).replace(end, end + gap + end, 1))
    with pytest.raises(ValueError, match="stray cell"):
        tfrecs.read(tmp_path / "far.ods")


@pytest.mark.parametrize(
    ("line", "limits"),
    [
        ("0::/", {"memory.max": 2**32}),
        ("0::/pod/job", {"pod/memory.max": 2**32, "pod/job/memory.max": "max"}),
        ("4:memory:/docker/7f", {"memory/memory.limit_in_bytes": 2**32}),
    ],
)
def test_the_limit_is_the_containers(line, limits, tmp_path, monkeypatch):
    for name, limit in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    (tmp_path / "own").write_text(f"1:cpu:/\n{line}\n")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    assert memory._container_limits() == [2**32]
    with pytest.raises(MemoryError, match=r"A job needs about 4\.00 GiB.*Ask for less"):
        memory.require("A job", 2**32, "Ask for less.")
