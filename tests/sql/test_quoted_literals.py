"""The database sees only a shape's first statement, so each later literal must be read as it would read it."""

import pytest

from tests.database import Failure, compare

# For each type: spellings that the device must take, and others that it may leave to the database.
SPELLINGS = {
    "SMALLINT": (["7", " -7 ", "+7", "007", "-32768"], ["32768", "", "1.5", "1e2", "1_0", "٣", "- 7"]),
    "DECIMAL(5,2)": (["1.005", "-1.005", ".5", "5.", " 999.99"], ["999.995", ".", "1e2", "NaN", "1,5"]),
    "REAL": (["0.1", "-0", "1E-3", "inf", "-Infinity", "16777217", "1e-45"], ["1e39", "1e-60", "1f", "+nan"]),
    "DOUBLE PRECISION": (["0.1", "1e308", "5e-324", "+.5e+1", "NaN", "+inf"], ["1e309", "1e-400", "1e", "0x10"]),
    "BOOLEAN": (["t", "TRUE", "0"], ["yes", "on", " t", "2"]),
    "DATE": (
        ["2024-02-29", "2024-2-9", "0001-01-01", " 2024-01-31 23:59", "2024-01-31T12:00:00.5"],
        ["2023-02-29", "0000-01-01", "24-01-02", "2024-01-31 24:00", "2024-01-31 25:00", "2024-01-31 23:00:00-05"],
    ),
    "TIME": (["1:02", "23:59:59.999999"], ["23:59:60", "1", "01:02:03.1234567"]),
    "TIMESTAMP": (["2024-01-31", "1969-12-31 23:59:59.5", "2024-01-31T1:02"], ["2024-01-31 01:02:03+02"]),
    "TIMESTAMPTZ": (
        ["2024-01-31", "2024-01-31 01:02:03Z", "2024-01-31T01:02:03.5-03:30", "2024-01-31 01:02:03 UTC"],
        ["2024-01-31 01:02+02", "2024-01-31 01:02:03+16", "2024-01-31 01:02:03 CET"],
    ),
    "INTERVAL": (
        ["1 day", "2DAYS", "1 Year 2 mons -3 days 4:05:06.7", "-01:00:00", "1.5 hours", "1 week 1 day", "0.25 sec"],
        ["1 day 1 day", "1.5 days", "-1 day 2 hours", "1", "", "1 day ago", "1:00:00 1 day", "1.5 sec 3 milliseconds"],
    ),
    "UUID": (["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "0" * 32], ["{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}", "a0"]),
    "BYTEA": (["ab", ""], ["\\x00", "é"]),
    "grade": (["mid"], ["MID", " mid"]),
}


@pytest.mark.parametrize("type_name", SPELLINGS)
def test_spellings(specimens, type_name):
    taken, others = SPELLINGS[type_name]
    for spelling in (*taken, *others):
        outcome, report = compare(specimens, f"SELECT CAST('{spelling}' AS {type_name}) AS x FROM u")
        if spelling in taken:
            assert not isinstance(outcome, Failure), spelling
            assert report.route == "device", (spelling, report.reasons)
