"""How large a table may be. Each limit is checked before the work that it guards against."""

from riskrun.errors import TooLarge

#: After unpacking.
MAX_BYTES = 512 * 2**20
MAX_ROWS = 5_000_000
MAX_COLUMNS = 10_000
MAX_CATEGORIES = 1_000_000
MAX_CLASSES = 1000
#: A column with more categories than this has its rare ones pooled.
MAX_INDICATORS = 1000
#: The most numbers in a table, before or after encoding: 2 GB of float32.
MAX_CELLS = 500_000_000


def check_size(path: object, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    if size > MAX_BYTES:
        raise TooLarge(
            f"{path} holds more than {MAX_BYTES >> 20} MiB, the limit for a table. Use a sample."
        )
    if rows > MAX_ROWS:
        raise TooLarge(f"{path} has more than {MAX_ROWS:,} rows, the limit. Use a sample of it.")
    if columns > MAX_COLUMNS:
        raise TooLarge(f"{path} has more than {MAX_COLUMNS:,} columns, the limit. Remove some.")
    if rows * columns > MAX_CELLS:
        raise TooLarge(f"{path} has more than {MAX_CELLS:,} cells, the limit. Use a sample.")
