"""Read the input files of the Hugging Face recipes."""

import gzip
import json
from pathlib import Path


def read_records(path, **types):
    """Return the lines of a JSON Lines file, gzipped or not, if they have these fields."""
    opener = gzip.open if Path(path).suffix == ".gz" else open
    records = []
    with opener(path, "rt", encoding="utf-8") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except json.JSONDecodeError as error:
                raise ValueError(f"Line {number} of {path} is not JSON.") from error
            for field, kind in types.items():
                if not (
                    isinstance(record, dict) and isinstance(record.get(field), kind)
                ):
                    raise ValueError(
                        f"Line {number} of {path} must have a {kind.__name__} as {field!r}."
                    )
            records.append(record)
    return records
