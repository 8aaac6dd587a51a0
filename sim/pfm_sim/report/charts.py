"""The kinds of chart that reports are made of."""

import base64
import io
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pfm_sim.report.views import Curve
from pfm_spec.bits import ceil_div

WIDTH = 10  # inches
# Labels may be users' text, which must not be read as mathematics.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.hashsalt": "pfm",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    svg_base64: str


def _chart(title: str, caption: str, height: float, draw: Callable[[Figure], None]) -> Chart:
    with matplotlib.rc_context(_STYLE):
        figure, svg = Figure(figsize=(WIDTH, height), layout="constrained"), io.BytesIO()
        draw(figure)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Chart(title, caption, base64.b64encode(svg.getvalue()).decode())


def _colour(index: int, count: int) -> Any:
    colours = matplotlib.colormaps["tab10" if count <= 10 else "tab20"]
    return colours(index % colours.N)


def _grid(figure: Figure, names: Iterable[str], columns: int, x_label: str, y_label: str) -> list[Axes]:
    titles = list(names)
    rows = ceil_div(len(titles), columns)
    grid = [figure.add_subplot(rows, columns, index + 1, xlabel=x_label) for index in range(len(titles))]
    for index, (axes, title) in enumerate(zip(grid, titles, strict=True)):
        axes.set_title(textwrap.fill(title, 120 // columns), fontsize="medium" if columns <= 3 else "small")
        axes.set_ylabel("" if index % columns else y_label)
    return grid


def panels(
    title: str, caption: str, series: Mapping[str, Mapping[str, Curve]], x_label: str, y_label: str
) -> Chart:
    """A panel for each name, with a step curve for each label. A curve labelled "" stands alone."""
    labels = list(dict.fromkeys(label for curves in series.values() for label in curves))
    columns = min(len(series), 3)

    def draw(figure: Figure) -> None:
        handles = {}
        for index, axes in enumerate(_grid(figure, series, columns, x_label, y_label)):
            for label, (edges, values) in list(series.values())[index].items():
                colour = _colour(labels.index(label), len(labels)) if label else f"C{index}"
                handles[label] = axes.stairs(values, edges, fill=not label, color=colour, alpha=0.75, lw=1.5)
        if any(labels):
            figure.legend(handles.values(), handles, loc="outside lower center", ncols=2, fontsize="small")

    legend_rows = ceil_div(len(labels), 2) * any(labels)
    return _chart(title, caption, 2.6 * ceil_div(len(series), columns) + 0.2 * legend_rows, draw)


def heat_maps(title: str, caption: str, maps: Mapping[str, list[list[float]]], unit: str) -> Chart:
    """All on one scale."""
    columns, most = min(len(maps), 3 if len(maps) <= 9 else 4), max(map(np.max, maps.values()))

    def draw(figure: Figure) -> None:
        grid = _grid(figure, maps, columns, "bank", "pseudo-channel")
        for axes, values in zip(grid, maps.values(), strict=True):
            image = axes.imshow(values, vmin=0, vmax=most, cmap="Blues", interpolation="none", aspect="auto")
            axes.locator_params(integer=True, nbins=4)
        figure.colorbar(image, ax=grid, label=unit, aspect=20 * rows)

    rows = ceil_div(len(maps), columns)
    return _chart(title, caption, 2.3 * rows, draw)


def bars(title: str, caption: str, parts: Mapping[str, Mapping[str, float]], label: str) -> Chart:
    """A bar for each name, stacked from its parts."""

    def draw(figure: Figure) -> None:
        axes, left = figure.add_subplot(xlabel=label), np.zeros(len(parts))
        named = dict.fromkeys(kind for part in parts.values() for kind in part)
        kinds = [kind for kind in named if any(part.get(kind) for part in parts.values())]
        for kind in kinds:
            widths = np.array([part.get(kind, 0) for part in parts.values()])
            colour = _colour(list(named).index(kind), len(named))  # the same in every chart of these parts
            axes.barh(range(len(parts)), widths, left=left, label=kind, color=colour)
            left += widths
        axes.set_yticks(range(len(parts)), list(parts))
        axes.invert_yaxis()
        if len(kinds) > 1:
            figure.legend(loc="outside upper center", ncols=min(len(kinds), 7), fontsize="small")

    return _chart(title, caption, 1.2 + 0.35 * len(parts), draw)
