"""Tables as Markdown, LaTeX and CSV. User text is escaped, so that it never acts as markup."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from crowdsafe.errors import escape_control_characters

type Rows = Iterable[Sequence[object]]

_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "²": r"\textsuperscript{2}",
    "³": r"\textsuperscript{3}",
    "–": "--",
    "\n": " ",
}


def escape_formula(value: object) -> object:
    """Return `value`, after an apostrophe if a spreadsheet would evaluate it as a formula."""
    if not isinstance(value, str) or re.fullmatch(r"-[\d.]+", value):
        return value
    return f"'{value}" if value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with the characters that Markdown interprets escaped."""
    # An underscore inside a word, and a bracket that no link follows, need no escape.
    special = r"[\\`*<>|&~$]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", escape_control_characters(" ".join(text.split())))


def format_markdown_table(header: Sequence[str], rows: Rows) -> str:
    """Return `header` and `rows` as a Markdown table."""
    table = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(escape_markdown(str(c)) for c in row)} |" for row in table)


def format_latex_table(header: Sequence[str], rows: Rows, label_count: int = 1) -> str:
    """Return `header` and `rows` as a booktabs tabular, with `label_count` leading text columns."""

    def format_row(row: Sequence[object], text_count: int) -> str:
        cells = (_escape_latex(str(cell), index >= text_count) for index, cell in enumerate(row))
        return rf"{' & '.join(cells)} \\"

    alignment = "l" * label_count + "r" * (len(header) - label_count)
    head = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", format_row(header, len(header))]
    body = [format_row(row, label_count) for row in rows]
    return "\n".join([*head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])


def _escape_latex(text: str, is_number: bool) -> str:
    text = escape_control_characters(text, keep="\n").translate(str.maketrans(_LATEX_ESCAPES))
    if is_number:  # A single hyphen is a minus sign. A double one marks a missing value.
        return text.replace("--", "–").replace("-", "$-$").replace("–", "--")
    # Without braces, the \\ that ends the previous row would take these as its option.
    return f"{{{text}}}" if text.startswith(("[", "*")) else text


def format_csv_table(header: Sequence[str], rows: Rows) -> str:
    """Return `header` and `rows` as CSV, with spreadsheet formulas escaped."""
    writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    writer.writerows(map(escape_formula, row) for row in [header, *rows])
    return buffer.getvalue()
