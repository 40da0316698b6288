"""Parquet tables, through pyarrow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plastica.errors import InputError, extra
from plastica.memory import require

BYTES_PER_CELL = 100


def read_rows(path: Path) -> Iterator[list[str]]:
    """Yield the headings and then the rows, as text. Missing values are empty, and pandas' index has no heading."""
    with extra("parquet"):
        import pyarrow
        from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            require(BYTES_PER_CELL * file.metadata.num_rows * file.metadata.num_columns, str(path), "split it")
            yield ["" if name.startswith("__index_level_") else name for name in file.schema_arrow.names]
            for batch in file.iter_batches():
                for row in zip(*(_texts(column) for column in batch.columns), strict=True):
                    yield list(row)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: it cannot be read as Parquet ({error}); write it again") from error


def _texts(column: Any) -> list[str]:
    if column.type.num_fields or "binary" in str(column.type):
        return ["[nested]"] * len(column)
    return ["" if text in (None, "nan") else text for text in column.cast("string").to_pylist()]
