"""Numbers and dates as spreadsheets spell them in different countries."""

import re
from collections.abc import Sequence

from kalmix.adapters.errors import KalmixError

_COMMA_ONLY = re.compile(r"\s*[-+]?(\d{4,},\d+|0,\d+|\d+,(\d{1,2}|\d{4,})|\d{1,3}(\.\d{3})+,\d+)([eE][-+]?\d+)?\s*")
_COMMA = re.compile(r"\s*[-+]?\d+,\d+\s*")
_SPACED = re.compile(r"(?<=\d)[ \u00a0\u202f](?=\d{3}\b)")
_GROUPED = {
    ".": re.compile(r"\s*[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?\s*"),
    ",": re.compile(r"\s*[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?\s*"),
}
_DATE = re.compile(
    r"\s*(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|\d{2})(?:[ T,]+(\d{1,2})(:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*([AaPp][Mm])?)?\s*"
)


def find_decimal(cells: Sequence[str], delimiter: str) -> str | None:
    """The decimal mark that a sample of numbers shows, if it shows one."""
    if any(map(_COMMA_ONLY.fullmatch, cells)) or (delimiter == ";" and any(map(_COMMA.fullmatch, cells))):
        return ","
    return "." if any("." in cell for cell in cells) else None


def plain_numbers(cells: Sequence[str], decimal: str | None) -> Sequence[str]:
    """With a point and no grouping. One such as 1,234 stays as it is, to be rejected, unless the mark is known."""
    text = "\n".join(cells)
    if "," not in text and (decimal != "," or "." not in text):
        return cells
    if decimal == "," and "." not in text and not _SPACED.search(text) and text.count("\n") < len(cells):
        return text.replace(",", ".").split("\n")

    def plain(cell: str) -> str:
        cell = _SPACED.sub("", cell)
        if decimal and _GROUPED[decimal].fullmatch(cell):
            cell = cell.replace("," if decimal == "." else ".", "")
        return cell.replace(",", ".") if decimal == "," or _COMMA_ONLY.fullmatch(cell) else cell

    return list(map(plain, cells))


def find_day_first(cells: Sequence[str], place: str) -> bool | None:
    """Whether a sample's dates begin with the day; None unless they end with the year."""
    found = [match for cell in cells if (match := _DATE.fullmatch(cell))]
    if not found:
        return None
    day_first = any(int(match[1]) > 12 or match[2] == "." for match in found)
    if day_first == any(int(match[3]) > 12 for match in found):
        mark, year = found[0][2], "%Y" if len(found[0][4]) == 4 else "%y"
        clock = "" if not found[0][5] else " %I" if found[0][7] else " %H"
        clock += ("", ":%M", ":%M:%S")[(found[0][6] or "").count(":")] + ".%f" * ("." in (found[0][6] or ""))
        clock += " %p" * bool(found[0][7])
        raise KalmixError(
            f"{place}: in a time such as {found[0][0].strip()}, the day or the month may come first. "
            f'Say which with `format = "%d{mark}%m{mark}{year}{clock}"`, or with %m first, in the `time` field'
        )
    return day_first


def iso_date(cell: str, day_first: bool) -> str:
    if not (match := _DATE.fullmatch(cell)):
        return cell
    first, _, second, year, hour, rest, half = match.groups()
    day, month = (first, second) if day_first else (second, first)
    hours = int(hour or 0) % 12 + 12 * (half.lower() == "pm") if half else int(hour or 0)
    century = "" if len(year) == 4 else "19" if year > "68" else "20"
    return f"{century}{year}-{month:0>2}-{day:0>2}T{hours:02}{rest or ':00'}"
