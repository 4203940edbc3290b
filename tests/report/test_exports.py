from crowdsafe.report.exports import format_latex_table, format_markdown_table


def test_markdown_table_escapes_html_and_column_separators():
    lines = format_markdown_table(["a", "b"], [["<x|y>", "1"]]).splitlines()
    assert lines == ["| a | b |", "| --- | --- |", r"| \<x\|y\> | 1 |"]


def test_latex_table_escapes_text_and_typesets_minus_signs():
    assert r"{[a]\textasciitilde{}} & $-$1 \\" in format_latex_table(["a", "b"], [["[a]~", "-1"]])
