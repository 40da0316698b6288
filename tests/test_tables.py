"""Label tables as people save them."""

import openpyxl
import pytest

from plastica import InputError
from plastica.data import sheets
from plastica.data.tables import Columns, read_table
from plastica.recipes import catalogue, files

NAMES = ["a/1.png", "a/cafe\u0301, x.JPG", "b/007.png", "b/deep/4.v2.tif", "b/unnamed.png"]
ROWS = [("a/1.png", "007"), ("a/café, x.JPG", "NA"), ("b/007.png", "1.0"), ("b/deep/4.v2.tif", "été")]
LABELS = {place: label for place, (_, label) in enumerate(ROWS)}


def labels(path, names=NAMES, **columns):
    return {
        place: entry.label
        for place, entry in read_table(path, [("pictures", name) for name in names], Columns(**columns)).items()
    }


def text(line, head="file,label", change=str):
    return (
        "\n".join(
            [head, *(line.format(name=change(name), label=label, row=row) for row, (name, label) in enumerate(ROWS, 1))]
        )
        + "\n"
    )


PLAIN = text('"{name}",{label}')
FORMS = {
    "plain": PLAIN.encode(),
    "BOM and CRLF": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": PLAIN.replace("\n", "\r").encode(),
    "Excel's Unicode text": text("{name}\t{label}", "file\tlabel").encode("utf-16"),
    "semicolons": text("{name};{label};;", "sep=;\nDatei;Klasse;;").encode(),
    "titles and blank rows": text(
        '"{name}", {label} \n,\n', "Survey of 2024, by site\n\nExported by:,lab\nFile Name,Diagnosis"
    ).encode(),
    "no headings": text('"{name}",{label}', "").encode(),
    "other order and columns": text('{row},{label},fine,"{name}"', ",LABEL,notes,Image").encode(),
    "paths from Windows": text(
        "C:\\Users\\me\\Pictures\\{name}|{label}", "path|class", lambda name: name.replace("/", "\\")
    ).encode(),
    "bare names in capitals": text("{name};{label}", "x;y", lambda name: name.rpartition("/")[2].upper()).encode(),
    "no extensions or zeros": text(
        "{name};{label}", "id;label", lambda name: name.rpartition("/")[2].rpartition(".")[0].lstrip("0")
    ).encode(),
    "pasted twice": (PLAIN + PLAIN).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_labels(form, tmp_path):
    (tmp_path / "table.csv").write_bytes(FORMS[form])
    assert labels(tmp_path / "table.csv") == LABELS


def test_a_workbook_gives_what_its_cells_show(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("labels")
    for row in [["My survey"], [], ["file", "label"], *zip(NAMES, [7, "NA", 1, -1, "=1+1"], strict=True)]:
        sheet.append(list(row))
    sheet["B4"].number_format, sheet["B6"].number_format = "000", "0.0"
    book.save(tmp_path / "table.xlsx")
    assert list(labels(tmp_path / "table.xlsx").values()) == ["007", "NA", "1.0", "-1", "=1+1"]


def test_our_own_escapes_are_undone_and_only_empty_is_unlabelled(tmp_path):
    written = ["=1+1", "'=x", "-1", "'plain", ""]
    with (tmp_path / "table.csv").open("w", encoding="utf-8") as file:
        sheets.write(
            file,
            [
                ("sample", "label", "confidence"),
                *((name, label, "0.5") for name, label in zip(NAMES, written, strict=True)),
            ],
        )
    assert list(labels(tmp_path / "table.csv").values()) == written


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,label\ngone.png,x\na/1.png,x\nc/007.png,y", r"rows 2, 4 have no file.*'gone.png'"),
        ("gone.png,x\na/1.png,x", "row 1 has no file"),
        ("file,label\na/1.png,x\n\n1.png,y", r"rows 2 and 4 give 1.png two labels"),
        ("file,site,colour\na/1.png,x,y", r"--label-column \(site, colour\)"),
        ("file,label\na/1.png,cat, tabby", "row 2 has more cells"),
        ('file,label\na/1.png,"cat\nb/007.png,dog\n', "row 2 runs over"),
        ("file,label\nx.png,y", "no column names the samples"),
        ("\n\n", "empty"),
        ("a\0b\0c", "not text"),
    ],
)
def test_faults_name_their_rows(content, message, tmp_path):
    (tmp_path / "table.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        labels(tmp_path / "table.csv")


def test_doubt_is_settled_by_the_user(tmp_path):
    (table := tmp_path / "table.csv").write_text("file,site,colour\n1.png,x,y")
    assert labels(table, label="Colour") == labels(table, group="site") == {0: "y"}
    with pytest.raises(InputError, match=r"could be a/1\.png and b/1\.png"):
        labels(table, ["a/1.png", "b/1.png"], label="site")
    with pytest.raises(InputError, match="no columns headed 'plate'"):
        labels(table, group="plate")


def test_limits(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(sheets.MAX_BYTES + 1)
    for reader in (labels, catalogue.load):
        with pytest.raises(InputError, match="past the limit"):
            reader(tmp_path / "big")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_recipe_as_windows_saves_it(encoding, tmp_path):
    (tmp_path / "mine.toml").write_text("# réglé à la main\n" + files.text("fast"), encoding, newline="\r\n")
    assert catalogue.load(tmp_path / "mine.toml") == catalogue.load("fast")


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1252", "été"), ("cp1250", "żółty"), ("cp1251", "брак"), ("gbk", "合格"), ("sjis", "良")]
)
def test_a_code_page_is_never_guessed(encoding, label, tmp_path):
    (table := tmp_path / "table.csv").write_text(f"file,label,note\n1.png,sound,{label}\n", encoding)
    assert labels(table) == {0: "sound"}
    with pytest.raises(InputError, match="row 2 is not text in UTF-8"):
        labels(table, label="note")


@pytest.mark.parametrize("label", ["CD4−", "≤3", "°", "µ"])
def test_utf8_is_taken_as_it_is(label, tmp_path):
    (table := tmp_path / "table.csv").write_text(f"file,label\n1.png,{label}\n", "utf-8")
    assert labels(table) == {0: label}


NUMBERED = [f"{number}.png" for number in range(6)]
SHUFFLED = [4, 0, 5, 2, 1, 3]


def numbered(path, heading, *columns):
    path.write_text("\n".join([heading, *(",".join(map(str, row)) for row in zip(*columns, strict=True))]))
    return path


@pytest.mark.parametrize("counter", ["", "Unnamed: 0", "index", "No."])
@pytest.mark.parametrize("heading", ["id", "specimen"])
def test_a_count_of_rows_is_not_the_names(counter, heading, tmp_path):
    table = numbered(tmp_path / "t.csv", f"{counter},{heading},label", range(6), SHUFFLED, "abcdef")
    assert labels(table, NUMBERED) == dict(zip(SHUFFLED, "abcdef", strict=True))


def test_an_index_out_of_order_or_beside_wrong_ids_is_not_the_names(tmp_path):
    table = numbered(tmp_path / "t.csv", ",specimen,label", SHUFFLED, range(6), "abcdef")
    assert labels(table, NUMBERED) == dict(enumerate("abcdef"))
    with pytest.raises(InputError, match="no file in the data"):
        labels(numbered(table, ",id,label", range(6), range(50, 56), "abcdef"), NUMBERED)
    assert labels(numbered(table, ",label", range(6), "abcdef"), NUMBERED) == dict(enumerate("abcdef"))


def test_a_count_of_rows_beside_only_the_labels_is_the_names(tmp_path):
    table = numbered(tmp_path / "t.csv", "nr,grade", range(6), SHUFFLED)
    assert labels(table, NUMBERED) == dict(enumerate(map(str, SHUFFLED)))


def test_two_columns_of_names_must_agree(tmp_path):
    table = numbered(tmp_path / "t.csv", "before,after,label", SHUFFLED, SHUFFLED[::-1], "abcdef")
    with pytest.raises(InputError, match="'before' and 'after' both name samples"):
        labels(table, NUMBERED)
    assert labels(numbered(table, "before,after,label", SHUFFLED, SHUFFLED, "abcdef"), NUMBERED)[4] == "a"
    assert labels(numbered(table, "age,file,label", SHUFFLED, range(6), "abcdef"), NUMBERED)[0] == "a"


def test_one_column_for_each_class(tmp_path):
    table = numbered(tmp_path / "t.csv", "image,ok,dent", range(3), ["1.0", "0.0", ""], ["0.0", "1.0", ""])
    assert labels(table, NUMBERED) == {0: "ok", 1: "dent", 2: ""}
    with pytest.raises(InputError, match="--label-column"):
        labels(numbered(table, "image,ok,dent", range(2), [1, 1], [0, 1]), NUMBERED)


def test_merged_cells_and_failed_lookups(tmp_path, caplog):
    book = openpyxl.Workbook()
    for row in [["file", "label"], [0, "oak"], [1], [2], [3, "#N/A"], [4, "ash"]]:
        book.active.append(row)
    book.active.merge_cells("B2:B4")
    book.save(tmp_path / "t.xlsx")
    assert list(labels(tmp_path / "t.xlsx", NUMBERED).values()) == ["oak", "oak", "oak", "", "ash"]
    assert "row 5 has an error" in caplog.text


def test_parquet_labels(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    columns = {"label": ["007", None, "b"], "id": SHUFFLED[:3], "tags": [[1], [], [2]], "__index_level_0__": [1, 2, 3]}
    parquet.write_table(pyarrow.table(columns), tmp_path / "t.parquet")
    assert labels(tmp_path / "t.parquet", NUMBERED) == {4: "007", 0: "", 5: "b"}
    (tmp_path / "t.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match="as Parquet"):
        labels(tmp_path / "t.parquet")
