import pytest

from atari_dqn import api
from atari_dqn.runs.csv_log import CsvLog
from atari_dqn.runs.tables import read_table

COLUMNS = ("steps", "seconds", "score", "eval_score")
CLEAN = "steps,seconds,score,eval_score\n1000,1.5,-0.25,\n2000,1234.125,3,18.9\n"
HEADER, FIRST, SECOND = CLEAN.splitlines()
ROWS = [
    {"steps": 1000, "seconds": 1.5, "score": -0.25},
    {"steps": 2000, "seconds": 1234.125, "score": 3, "eval_score": 18.9},
]
SPREADSHEET_FORMS = {
    "no_final_newline": CLEAN.strip(),
    "bom_and_crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "sorted": f"{HEADER}\n{SECOND}\n{FIRST}\n",
    "title_and_empty_rows": f"My run, 2000 steps,,\n,,,\n{HEADER}\n{FIRST}\n\n,,,\n{SECOND}\n,,,\n",
    "summary_rows": f"{CLEAN}Mean,617,1.375,18.9\n,,,18.9\n",
    "semicolons_and_decimal_commas": CLEAN.replace(",", ";").replace(".", ","),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "thousands": CLEAN.replace("2000,1234.125", '"2,000","1,234.125"'),
    "scientific": CLEAN.replace("2000", "2.00E+03"),
    "header_case_and_spaces": CLEAN.replace(HEADER, '"Steps", Seconds ,SCORE,Eval_Score'),
    "empty_columns": CLEAN.replace("\n", ",,\n"),
    "half_written_row": f"{CLEAN}3000,1",
}


@pytest.mark.parametrize("text", SPREADSHEET_FORMS.values(), ids=SPREADSHEET_FORMS)
def test_spreadsheet_form_reads_and_resumes_like_the_clean_file(tmp_path, text):
    (path := tmp_path / "metrics.csv").write_bytes(text.encode())
    assert read_table(path, COLUMNS) == ROWS
    CsvLog(path, COLUMNS, 2000, []).append([{"steps": 3000, "score": 4.0}])
    assert path.read_text() == f"{CLEAN}3000,,4,\n"
    if not text.endswith(",,\n"):  # Dropping empty columns loses nothing.
        assert (tmp_path / "metrics.edited-1.csv").read_bytes() == text.encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (f"{FIRST}\n".encode(), "no header row"),
        (CLEAN.replace("18.9", "18-Sep").encode(), "line 3: '18-Sep' in the column eval_score"),
        (CLEAN.replace("18.9", "NaN").encode(), "'NaN' in the column eval_score is not a number"),
        (CLEAN.replace("18.9", "18,9").encode(), "line 3: the row has more cells"),
        (CLEAN.replace(",eval_score", ",notes").encode(), "one column eval_score, but has 0"),
        (CLEAN.replace("seconds", "score").encode(), "one column score, but has 2"),
    ],
)
def test_unreadable_table_error_names_the_cause(tmp_path, content, message):
    (path := tmp_path / "metrics.csv").write_bytes(content)
    with pytest.raises(api.UserError, match=message):
        read_table(path, COLUMNS, required=["eval_score"])


def test_log_keeps_values_under_their_headers_when_edited_while_open(tmp_path):
    (path := tmp_path / "metrics.csv").write_text(CLEAN)
    log = CsvLog(path, COLUMNS, 1000, [])
    assert list(tmp_path.iterdir()) == [path]
    path.write_text("score,steps,notes\n-0.25,1000,warm-up\n")
    log.append([{"steps": 2000, "seconds": 2.5, "score": 1.0}])
    assert path.read_text() == f"{HEADER},notes\n1000,,-0.25,,warm-up\n2000,2.5,1,,\n"
