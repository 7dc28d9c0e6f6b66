"""Arrays and data frames as Arrow, which carries every float exactly."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
import pyarrow as pa

from srgrad._errors import error_for

_IN_MEMORY = 16 << 20


def as_table(data: Any, added: Mapping[str, Any]) -> Any:
    """Convert data to an Arrow table, with the `added` columns after it, by name."""
    try:
        table = _table(data)
        for name, values in added.items():
            column = _column(values)
            if table.num_columns and len(column) != len(table):
                raise ValueError(f"the features have {len(table):,} rows and {name} has {len(column):,}")
            table = table.append_column(name, column) if table.num_columns else pa.table({name: column})
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise error_for(
            "invalid_dataset", f"cannot make columns of the data: {'; '.join(map(str, error.args))}"
        ) from None
    return table


def _column(values: Any) -> Any:
    if isinstance(values, list | tuple) and str in set(map(type, values)):
        # NumPy would give every label the room of the longest, and make text of a NaN.
        return _with_text(values)
    array = np.asanyarray(values)
    if array.dtype == object and array.ndim == 1 and str in set(map(type, array)):
        return _with_text(array)
    array = array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
    return pa.array(array.astype(array.dtype.newbyteorder("="), copy=False), from_pandas=True)


def _with_text(values: Any) -> Any:
    """A column in which numbers may stand among text, as they do among limits such as "<0.3"."""
    texts = [str(value) if isinstance(value, Real) and value == value else value for value in values]
    return pa.array(texts, from_pandas=True)


def _table(data: Any) -> Any:
    if isinstance(data, Mapping):
        return pa.table({str(name): _column(values) for name, values in data.items()})
    if hasattr(data, "columns"):
        if not hasattr(data, "index"):
            return pa.table(data)
        data = data.rename(columns=str)
        mixed = (
            name for name, kind in data.dtypes.items() if kind == np.dtype(object) and data.columns.is_unique
        )
        texts = {name: _column(data[name]).to_pandas().to_numpy() for name in mixed}
        return pa.Table.from_pandas(data.assign(**texts), preserve_index=False)
    array = np.asanyarray(data)
    if array.dtype.names:
        return pa.table({name: _column(array[name]) for name in array.dtype.names})
    if array.ndim not in (1, 2):
        raise ValueError(f"an array must be rows × columns, and this has shape {array.shape}")
    columns = [array] if array.ndim == 1 else array.T
    return pa.table({f"x{position}": _column(column) for position, column in enumerate(columns)})


def with_last_as_y(table: Any) -> Any:
    """Rename the last column `y`, as the service does in a file without a header."""
    return table.rename_columns([*table.column_names[:-1], "y"]) if table.num_columns else table


@contextmanager
def streamed(schema: Any, batches: Iterable[Any]) -> Iterator[IO[bytes]]:
    with SpooledTemporaryFile(_IN_MEMORY) as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write(batch)
        yield file
