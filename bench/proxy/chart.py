"""The headline figures as an SVG bar chart, readable on a light or a dark page."""

from collections.abc import Sequence
from html import escape

from .figures import OURS, PEERS, Figure
from .report import number

PANEL_WIDTH, PANEL_HEIGHT, MARGIN = 420, 136, 20
LABEL_WIDTH, BAR_WIDTH, BAR_HEIGHT, ROW_HEIGHT = 66, 250, 16, 24
INK, FAINT, OUR_COLOUR, PEER_COLOUR = "#1f2328", "#59636e", "#0969da", "#afb8c1"


def _text(x: float, y: float, content: str, colour: str = INK, weight: str = "normal") -> str:
    return (f'<text x="{x:.1f}" y="{y:.1f}" fill="{colour}" font-weight="{weight}">'
            f"{escape(content)}</text>")


def _panel(figure: Figure, left: int, top: int) -> list[str]:
    sense = "less" if figure.less_is_better else "more"
    parts = [_text(left, top + 12, figure.title, weight="bold"),
             _text(left, top + 30, f"{figure.unit}; {sense} is better", FAINT)]
    scale = BAR_WIDTH / max(max(samples) for samples in figure.samples.values())
    for row, name in enumerate((OURS, *PEERS)):
        x, y = left + LABEL_WIDTH, top + 42 + row * ROW_HEIGHT
        least, most = (x + scale * pick(figure.samples[name]) for pick in (min, max))
        colour = OUR_COLOUR if name == OURS else PEER_COLOUR
        parts += [
            _text(left, y + 13, name),
            f'<rect x="{x}" y="{y}" width="{scale * figure.median(name):.1f}" '
            f'height="{BAR_HEIGHT}" fill="{colour}"/>',
            f'<path d="M{least:.1f} {y + BAR_HEIGHT / 2}H{most:.1f}" stroke="{INK}"/>',
            _text(most + 6, y + 13, number(figure.median(name))),
        ]
    return parts


def svg(figures: Sequence[Figure]) -> str:
    """Two panels to a row. A bar is the median, and its line runs from least to greatest."""
    width, height = 2 * PANEL_WIDTH + MARGIN, (len(figures) + 1) // 2 * PANEL_HEIGHT + MARGIN
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
             f'width="{width}" font-family="sans-serif" font-size="13">',
             "<title>What cplb, HAProxy and nginx cost</title>",
             f'<rect width="{width}" height="{height}" rx="6" fill="white"/>']
    for index, figure in enumerate(figures):
        row, column = divmod(index, 2)
        parts += _panel(figure, MARGIN + column * PANEL_WIDTH, MARGIN + row * PANEL_HEIGHT)
    return "\n".join([*parts, "</svg>\n"])
