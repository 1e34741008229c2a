"""Results as small tables, in text and in notebooks. Users' text is never read as markup."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

_NOTEBOOK_ROWS = 40
# Jupyter would set the text between two dollar signs as mathematics.
_PLAIN = 'class="tex2jax_ignore mathjax_ignore"'
_LEFT = 'style="text-align: left; white-space: pre-wrap"'


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {cell(entry)}" for key, entry in value.items())
    return str(value)


class Table(NamedTuple):
    """Rows of values under a `header`, or else of a name and a value; then paragraphs."""

    rows: Sequence[Sequence[Any]]
    header: Sequence[str] = ()
    notes: Sequence[str] = ()

    def text(self) -> str:
        """Aligned columns, never wrapped or cut, so that names and formulas can be copied."""
        lines = [list(map(cell, row)) for row in (self.header, *self.rows) if row]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n\n".join([aligned, *self.notes])

    def html(self) -> str:
        def line(tags: Iterable[str], row: Sequence[Any]) -> str:
            cells = zip(tags, map(escape, map(cell, row)), strict=False)
            return f"<tr>{''.join(f'<{tag} {_LEFT}>{text}</{tag}>' for tag, text in cells)}</tr>"

        lines = [line(["th"] * len(self.header), self.header)] if self.header else []
        tags = ["td"] * len(self.header) or ["th", "td"]
        lines += [line(tags, row) for row in self.rows[:_NOTEBOOK_ROWS]]
        more = len(self.rows) - _NOTEBOOK_ROWS
        notes = [*[f"{more:,} more rows"] * (more > 0), *self.notes]
        below = "".join(f"<pre {_LEFT}>{escape(note)}</pre>" for note in notes)
        return f"<div {_PLAIN}><table>{''.join(lines)}</table>{below}</div>"


class Tabular:
    """A result that a notebook shows as a table."""

    def _table(self) -> Table:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return self._table().html()
