"""Makes a replay small enough for the manual: python docs/tasks/pictures/shrink.py IN.gif OUT.gif

With one palette for all frames, each stores only the pixels that changed.
"""

import sys

import numpy as np
from PIL import Image, ImageSequence

with Image.open(sys.argv[1]) as replay:
    size = 900, 900 * replay.height // replay.width
    frames = [frame.convert("RGB").resize(size) for frame in ImageSequence.Iterator(replay)]
palette = Image.fromarray(np.concatenate(frames[::8])).quantize(31, Image.Quantize.FASTOCTREE)
first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames[:24])
first.save(sys.argv[2], save_all=True, append_images=rest, duration=400, loop=0, optimize=True)
