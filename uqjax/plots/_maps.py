"""The picture of one segmented image. Pillow draws it, because there may be thousands."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

_PANEL_WIDTH, _GAP, _LINE = 400, 8, 22
_MOST_IN_LEGEND, _LEGEND_WIDTH = 24, 150


def class_colours(count: int) -> np.ndarray:
    """Returns a colour `[count, 3]` for each class, in bytes. They repeat after 60."""
    paired = matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    others = [matplotlib.colormaps[name](np.arange(20)) for name in ("tab20b", "tab20c")]
    return np.resize((255 * np.vstack([paired, *others])[:, :3]).astype(np.uint8), (count, 3))


def map_picture(
    image: np.ndarray, classes: np.ndarray, uncertainty: np.ndarray, names: Sequence[str]
) -> Image.Image:
    """Sets an image `[H, W, C]` beside its class numbers and its uncertainty, from 0 to 1."""
    shown = image[..., :3] if image.shape[2] >= 3 else image[..., [0, 0, 0]]
    if shown.dtype != np.uint8:
        shown = 255 * (shown.astype(float) - shown.min()) / (np.ptp(shown.astype(float)) or 1)
    colours = class_colours(len(names))
    panels = {
        "image": shown,
        "classes": 0.3 * shown + 0.7 * colours[classes],
        "uncertainty (bright is unsure)": matplotlib.colormaps["magma"](uncertainty, bytes=True),
    }
    height = min(max(round(_PANEL_WIDTH * len(image) / image.shape[1]), 1), 2 * _PANEL_WIDTH)
    width, counts = 3 * (_PANEL_WIDTH + _GAP) + _GAP, np.bincount(classes.ravel())
    present = np.sort(np.argsort(-counts)[: min(np.count_nonzero(counts), _MOST_IN_LEGEND)])
    per_line = width // _LEGEND_WIDTH
    lines = -(-len(present) // per_line)
    picture = Image.new("RGB", (width, height + (1 + lines) * _LINE + 2 * _GAP), "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
    for place, (title, pixels) in enumerate(panels.items()):
        left, panel = _GAP + place * (_PANEL_WIDTH + _GAP), np.uint8(pixels[..., :3])
        draw.text((left, 3), title, "black", font)
        picture.paste(Image.fromarray(panel).resize((_PANEL_WIDTH, height)), (left, _LINE))
    for place, number in enumerate(present):
        left = _GAP + place % per_line * _LEGEND_WIDTH
        top = height + _GAP + _LINE * (1 + place // per_line)
        draw.rectangle((left, top, left + 14, top + 14), tuple(colours[number].tolist()))
        draw.text((left + 20, top - 1), " ".join(names[number].split())[:16], "black", font)
    return picture
