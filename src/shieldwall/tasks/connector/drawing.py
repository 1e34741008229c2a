"""Pictures of Connector."""

import numpy as np

from shieldwall.tasks.canvas import Canvas, agent_colour, grid_text, pale
from shieldwall.tasks.connector.board import Board
from shieldwall.tasks.connector.state import State
from shieldwall.tasks.unrolled import members


def _place(board: Board, cell: int) -> tuple[int, int]:
    return cell % board.columns, cell // board.columns


def draw_text(board: Board, state: State) -> str:
    """The symbols of a map, with `#0` for the trail of agent 0 and `0A` once it is connected."""
    cells: dict[int, str] = {}
    letters = [chr(ord("A") + i) for i in range(len(board.targets))]
    for letter, target, reserved in zip(letters, board.targets, board.reserved, strict=True):
        cells |= dict.fromkeys(reserved, letter.lower()) | {target: letter}
    for i, head in enumerate(state.head.tolist()):
        cells |= dict.fromkeys(members(state.wire[i]), f"#{i}")
        cells[head] = str(i) + letters[i] * (head == board.targets[i])
    placed = {_place(board, cell): text for cell, text in cells.items()}
    return grid_text(board.columns, board.rows, placed)


def draw_image(board: Board, state: State) -> np.ndarray:
    """Reserved cells are pale, a trail is small squares, and a target is a ring."""
    canvas = Canvas(board.columns, board.rows)
    for i, reserved in enumerate(board.reserved):
        for cell in reserved:
            canvas.square(*_place(board, cell), pale(agent_colour(i)))
    for i, head in enumerate(state.head.tolist()):
        canvas.disc(*_place(board, board.targets[i]), agent_colour(i), size=0.92, hollow=True)
        for cell in members(state.wire[i]):
            canvas.square(*_place(board, cell), agent_colour(i), size=0.4)
        canvas.agent(*_place(board, head), i, size=0.68)
    return canvas.pixels()
