"""A replayed episode as a GIF: the game's own picture, beside the masks and monitors."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from shieldwall.experiments.replay import Frame
from shieldwall.files import replacing
from shieldwall.game.game import Game
from shieldwall.tasks.canvas import DANGER, INK, PAPER, RULE, WHITE, agent_colour, pale

_MARGIN, _LINE, _PAD = 12, 24, 6
_FRAME_MS, _LAST_FRAME_MS = 500, 2000
# Limits on what is drawn, which keep a frame of a very large game readable and small.
_AGENTS, _ACTIONS_PER_LINE, _ACTIONS, _TEXT_COLUMNS, _TEXT_ROWS = 36, 8, 32, 60, 40
_SMALL_TEAM = 8
_LEGEND = "filled: taken    outlined: allowed    struck out: masked"


def write_gif(path: Path, title: str, game: Game[Any], frames: Sequence[Frame]) -> None:
    font = ImageFont.load_default(13)
    scenes = [_scene(game, frame.state, font) for frame in frames]
    panel = _Panel(title, game, frames, font)
    scene_width, scene_height = (max(scene.size[axis] for scene in scenes) for axis in (0, 1))
    size = scene_width + panel.width + 3 * _MARGIN, max(scene_height, panel.height) + 2 * _MARGIN

    def compose(scene: Image.Image, frame: Frame) -> Image.Image:
        image = Image.new("RGB", size, PAPER)
        image.paste(scene, (_MARGIN, _MARGIN))
        image.paste(panel.draw(frame), (scene_width + 2 * _MARGIN, _MARGIN))
        return _indexed(image)

    first, *rest = map(compose, scenes, frames)
    durations = [_FRAME_MS] * len(rest) + [_LAST_FRAME_MS]
    with replacing(path) as file:
        first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)


def _indexed(image: Image.Image) -> Image.Image:
    """With a palette, as GIF needs. All frames are held at once, and this takes a quarter."""
    return image.quantize(256, Image.Quantize.FASTOCTREE)


def _scene(game: Game[Any], state: Any, font: Any) -> Image.Image:
    """The game's picture, or else its text, set in cells of one width."""
    pixels = game.draw_image(state)
    if pixels is not None:
        return _indexed(Image.fromarray(pixels))
    lines = [
        line[start : start + _TEXT_COLUMNS]
        for line in game.draw_text(state).splitlines()
        for start in range(0, len(line) or 1, _TEXT_COLUMNS)
    ][:_TEXT_ROWS]
    image = Image.new("RGB", (9 * max(map(len, lines), default=0) + 1, 16 * len(lines) + 1), PAPER)
    pen = ImageDraw.Draw(image)
    for row, line in enumerate(lines):
        for column, character in enumerate(line):
            pen.text((9 * column + 4, 16 * row), character, INK, font, anchor="ma")
    return image


class _Panel:
    """A heading, and for each agent a line about its monitor above one chip for each action.

    In a large team, the chips stand beside that line.
    """

    def __init__(self, title: str, game: Game[Any], frames: Sequence[Frame], font: Any) -> None:
        self.title, self.font, self.agents = title, font, game.agents[:_AGENTS]
        self.counts = [min(count, _ACTIONS) for count in game.action_counts]
        self.actions = game.action_names[:_ACTIONS] or tuple(map(str, range(max(self.counts))))
        self.cut = len(game.agents) > _AGENTS or max(game.action_counts) > _ACTIONS
        self.chip = round(max(map(font.getlength, self.actions))) + 3 * _PAD
        self.left, self.top = 0, _LINE  # of an agent's chips
        if len(self.agents) > _SMALL_TEAM:
            texts = {self._text(frame, i) for frame in frames for i in range(len(self.agents))}
            self.left, self.top = round(max(map(font.getlength, texts))) + _PAD, 0
        self.block = self.top + _LINE * -(-len(self.actions) // _ACTIONS_PER_LINE)
        chips = self.left + self.chip * min(len(self.actions), _ACTIONS_PER_LINE)
        self.width = round(max(chips, font.getlength(title), font.getlength(_LEGEND))) + _PAD
        self.height = (4 + self.cut) * _LINE + self.block * len(self.agents)

    def draw(self, frame: Frame) -> Image.Image:
        image = Image.new("RGB", (self.width, self.height), PAPER)
        pen, font = ImageDraw.Draw(image), self.font
        pen.text((0, 0), self.title, INK, font)
        pen.text((0, _LINE), f"step {frame.time}, team return {frame.team_return:.2f}", INK, font)
        if frame.monitor is None:
            pen.text((0, 2 * _LINE), "formula: VIOLATED", DANGER, font)
        else:
            pen.text((0, 2 * _LINE), f"formula: holds, monitor {frame.monitor}", INK, font)
        for i in range(len(self.agents)):
            top = 3 * _LINE + i * self.block
            pen.text(
                (0, top + (_PAD if self.top else 2)), self._text(frame, i), agent_colour(i), font
            )
            for action in range(self.counts[i]):
                line, place = divmod(action, _ACTIONS_PER_LINE)
                x, y = self.left + place * self.chip, top + self.top + line * _LINE
                self._chip(pen, frame, i, action, x, y)
        notes = [f"only the first {_AGENTS} agents and {_ACTIONS} actions are shown"] * self.cut
        for line, note in enumerate([_LEGEND, *notes], 1):
            pen.text((0, self.height - line * _LINE + _PAD), note, pale(INK, 0.6), font)
        return image

    def _text(self, frame: Frame, agent: int) -> str:
        return f"{self.agents[agent]}    {frame.memory[agent]}"

    def _chip(self, pen: Any, frame: Frame, agent: int, action: int, x: int, y: int) -> None:
        left, right, middle = x, x + self.chip - _PAD, y + _LINE // 2 - 2
        colour, fill, outline, struck = RULE, None, None, False
        if frame.executed is not None and frame.allowed is not None and frame.available is not None:
            if frame.executed[agent] == action:
                colour, fill = WHITE, agent_colour(agent)
            elif frame.allowed[agent, action]:
                colour, outline = INK, agent_colour(agent)
            elif frame.available[agent, action]:
                colour, fill, struck = DANGER, pale(DANGER, 0.12), True
        pen.rounded_rectangle((left, y, right, y + _LINE - 4), 4, fill, outline or fill or RULE)
        pen.text(((left + right) / 2, middle), self.actions[action], colour, self.font, "mm")
        if struck:
            pen.line((left + 2, middle, right - 2, middle), DANGER)
