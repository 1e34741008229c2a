"""Printing results. Users' text is never read as markup."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shieldwall.display import Table


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print_table((key.replace("_", " "), value) for key, value in result.items())


def print_table(rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> None:
    if text := Table(list(rows), header).text():
        print(text)
