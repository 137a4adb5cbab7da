"""The reference follows the records."""

from scripts.document_functions import PAGE, current_page


def test_function_tables_are_current():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "Run `python -m scripts.document_functions`."
