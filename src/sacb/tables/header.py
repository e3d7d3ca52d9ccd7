"""Which of the first rows of a text file or a sheet is the header."""

from collections import Counter
from collections.abc import Sequence

from sacb.errors import InputError
from sacb.tables.numerals import is_number

SAMPLE_ROWS = 200
_NOTE_ROWS = 10
Record = tuple[int, list[str]]  # A row that is not blank: its number and its cells.


def find_header(sample: Sequence[Record]) -> int:
    """The position of the first record that names the columns in use. Titles and notes are narrower."""
    filled = [{i for i, cell in enumerate(cells) if cell.strip()} for _, cells in sample]
    lower_half = filled[len(filled) // 2 :]
    counts = Counter(i for positions in lower_half for i in positions)
    # The first column may be a row index without a name.
    used = {i for i, count in counts.items() if i > 0 and 2 * count >= len(lower_half)}
    first = next((i for i, positions in enumerate(filled[:-1]) if positions >= used), 0)
    for i in range(first + 1, min(first + _NOTE_ROWS, len(sample) - 1)):
        if filled[first] <= {0, 1} and _follows_notes(sample, i):
            return i
    # If the candidate holds numbers, it is data, and a row of words above it is an incomplete header.
    if any(map(is_number, sample[first][1])):
        for i in range(first):
            if len(filled[i]) > 1 and not any(map(is_number, sample[i][1])):
                return i
    return first


def _follows_notes(sample: Sequence[Record], i: int) -> bool:
    """Whether record i is a two-column header under notes of the same width, such as `Year, 2024`.

    It must follow a blank row, hold two words that occur nowhere else, and have numbers below it.
    """
    (above, _), (row, cells), (below, values) = sample[i - 1 : i + 2]
    others = {cell for j, (_, record) in enumerate(sample) if j != i for cell in record}
    words = [cell for cell in cells if cell.strip() and not is_number(cell) and cell not in others]
    return above + 1 < row == below - 1 and len(words) == 2 and any(map(is_number, values))


def checked_header(source: str, sample: Sequence[Record]) -> Record:
    if not sample:
        raise InputError(f"{source} has no table: it needs a header row and rows of data")
    row, names = sample[find_header(sample)]
    if all(map(is_number, names)) and names[:2] != ["0", "1"]:
        raise InputError(f"{source}, row {row} holds numbers: add a header row of column names")
    return row, names
