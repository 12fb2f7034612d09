"""``python -m tests.contracts.page`` writes docs/contracts.md from the cases that the tests run."""

from pathlib import Path
from textwrap import fill

from tests.contracts.cases import CASES
from tests.contracts.checks import CONTRACTS

PAGE = Path(__file__).parents[2] / "docs" / "contracts.md"
START, END = "<!-- Made by python -m tests.contracts.page -->\n", "<!-- End of the made part -->\n"


def render():
    """The page, with a new table, reasons and contracts between its two marks."""
    limits = list(dict.fromkeys(limit for case in CASES for limit in case.limits.values()))

    def cell(case, contract):
        if contract == "opcheck" and not case.ops:
            return "no ops"
        limit = case.limits.get(contract)
        return f"note {limits.index(limit) + 1}" if limit else "yes"

    table = [row("Layer", *CONTRACTS), "|---" * (len(CONTRACTS) + 1) + "|"]
    for case in CASES:
        name, comma, variant = case.label.partition(",")
        table.append(row(f"`{name}`{comma}{variant}", *(cell(case, contract) for contract in CONTRACTS)))
    notes = [
        fill(f"{number}. **{limit.title}.** {limit.reason}", 120, subsequent_indent="   ")
        for number, limit in enumerate(limits, 1)
    ]
    meanings = [row(name, " ".join(check.__doc__.split())) for name, check in CONTRACTS.items()]
    made = [*table, "", *notes, "", "## What each column checks", "", row("Column", "Check"), "|---|---|"]
    page = PAGE.read_text(encoding="utf-8")
    return "\n".join([page[: page.index(START)] + START, *made, *meanings, "", page[page.index(END) :]])


def row(*cells):
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
