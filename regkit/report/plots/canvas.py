"""What every plot is drawn with: axes, colours, clouds of points and row labels."""

import textwrap
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from regkit.arrays import Array
from regkit.errors import RegkitError

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

# The Okabe-Ito palette, which stays distinct under colour blindness. Markers and dashes differ too.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "osD^vPX"
DASHES = ["-", "--", "-.", ":"]
GREY = "#777777"
GUIDE: dict[str, Any] = {
    "color": GREY,
    "linewidth": 0.8,
    "linestyle": ":",
}  # a line to compare with
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}  # a legend's place
# More points than this are drawn as a density.
MOST_POINTS = 5_000


def pyplot() -> ModuleType:
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise RegkitError(
            "Plots need matplotlib, which is not installed. Run: pip install matplotlib"
        ) from error
    return plt


def axes(ax: "Axes | None", height: float = 4.2) -> "Axes":
    if ax is None:
        ax = pyplot().subplots(figsize=(6.8, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def panels(ax: Any, count: int, refusal: str) -> list["Axes"]:
    if np.size(ax) != count:
        raise RegkitError(refusal)
    return list(map(axes, np.ravel(ax)))


def text(value: object, most: int = 60) -> str:
    """The user's text, shortened, and kept from being read as mathematics."""
    plain = " ".join(str(value).split())
    return (
        plain if len(plain) <= most else f"{plain[: most // 2]}…{plain[1 - most // 2 :]}"
    ).replace("$", r"\$")


def label(ax: "Axes", x: object, y: object, title: str = "") -> "Axes":
    ax.set(xlabel=text(x), ylabel=text(y))
    ax.set_title(textwrap.fill(text(title, 120), 70), loc="left", fontsize="medium")
    return ax


def legend(
    ax: "Axes", handles: Sequence["Artist"], names: Sequence[object], **options: Any
) -> None:
    # Given directly, a name that starts with an underscore would be left out.
    found = ax.legend(handles, ["-"] * len(names), edgecolor="none", fontsize="small", **options)
    for entry, name in zip(found.get_texts(), names):
        entry.set_text(text(name, 40))


def ratio_axis(ax: "Axes") -> None:
    """A log scale for x, labelled with plain numbers."""
    from matplotlib import ticker

    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    steps = ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
    ax.xaxis.set_major_locator(steps if decades > 1 else ticker.MaxNLocator(7, steps=[1, 2, 5]))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def _bins(values: Array, count: int) -> tuple[Array, float, float]:
    low, high = float(values.min()), float(values.max())
    low, high = (low, high) if high > low else (low - 0.5, low + 0.5)
    return (
        np.minimum(((values - low) * (count / (high - low))).astype(np.intp), count - 1),
        low,
        high,
    )


def cloud(ax: "Axes", x: Array, y: Array, trend: bool = True) -> None:
    if not (finite := np.isfinite(x) & np.isfinite(y)).all():
        x, y = x[finite], y[finite]
    if len(x) <= MOST_POINTS:
        size, opacity = (16, 0.7) if len(x) < 200 else (9, 0.45) if len(x) < 1500 else (5, 0.3)
        ax.scatter(x, y, s=size, color=COLOURS[0], alpha=opacity, linewidths=0)
    else:
        from matplotlib.colors import LinearSegmentedColormap, LogNorm

        (across, left, right), (up, bottom, top) = _bins(x, 130), _bins(y, 90)
        counts = np.bincount(up * 130 + across, minlength=130 * 90).reshape(90, 130)
        shades = LinearSegmentedColormap.from_list("density", ["#9CC7E4", COLOURS[0], "#022B47"])
        image = ax.imshow(
            np.ma.masked_equal(counts, 0), shades, LogNorm(1, max(counts.max(), 2)), aspect="auto",
            origin="lower", extent=(left, right, bottom, top), interpolation="nearest",
        )  # fmt: skip
        image.sticky_edges.x[:], image.sticky_edges.y[:] = [], []
        ax.autoscale()
    if trend and len(x) >= 10 and x.max() > x.min():
        ax.plot(*_smooth(x, y), color=COLOURS[1], linewidth=1.6)


def _smooth(x: Array, y: Array) -> tuple[Array, Array]:
    """A local linear fit to the means of narrow bins, over all but the sparse ends."""
    low, high = np.quantile(x[:: len(x) // 20_000 + 1], [0.005, 0.995])
    inside = (x >= low) & (x <= high)
    x, y = x[inside], y[inside]
    bins, low, high = _bins(x, 200)
    counts = np.bincount(bins)
    across, up = (np.bincount(bins, v)[counts > 0] / counts[counts > 0] for v in (x - low, y))
    gaps = (across - across[:, None]) / (high - low)
    weights = counts[counts > 0] * np.exp(-0.5 * (gaps / (0.6 * len(x) ** -0.25)) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    centre = (weights * gaps).sum(axis=1, keepdims=True)
    slopes = (
        (weights * (gaps - centre)) @ up / ((weights * (gaps - centre) ** 2).sum(axis=1) + 1e-4)
    )
    return across + low, weights @ up - slopes * centre[:, 0]


def name_points(ax: "Axes", x: Array, y: Array, names: Iterable[object]) -> None:
    """Label points, moving labels apart where they would overlap."""
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    placed: list[tuple[float, float]] = []
    ax.scatter(x, y, s=22, facecolors="none", edgecolors="black", linewidths=0.6)
    us, vs = (x - left) / (right - left), (y - bottom) / (top - bottom)
    for across, up, u, v, name in zip(x, y, us, vs, names):
        crowded = (np.abs(us - u) < 0.12) & (np.abs(vs - v) < 0.05)
        side = -1 if u > 0.7 else 1
        lines = int((crowded & ((us - u) * side > 0)).any()) * (-1 if v > 0.5 else 1)
        while any(abs(u - a) < 0.2 and abs(v + 0.06 * lines - b) < 0.059 for a, b in placed):
            lines += -1 if v > 0.5 else 1
        placed.append((u, v + 0.06 * lines))
        ax.annotate(
            text(str(name).removesuffix(" 00:00:00"), 20),
            (across, up),
            (side * (18 if lines else 5), 12 * lines),
            textcoords="offset points",
            fontsize="x-small",
            va="center",
            ha="left" if side > 0 else "right",
            arrowprops={"arrowstyle": "-", "color": GREY, "linewidth": 0.5} if lines else None,
        )


def date_axis(ax: "Axes") -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}


def points(ax: "Axes", at: ArrayLike, table: pd.DataFrame, number: int, sideways: bool) -> "Artist":
    estimates = table["estimate"].to_numpy()
    if "conf_low" in table:
        (ax.hlines if sideways else ax.vlines)(
            at, table["conf_low"], table["conf_high"], style(number)["color"]
        )
    return ax.plot(
        *((estimates, at) if sideways else (at, estimates)),
        linestyle="",
        markersize=5,
        **style(number),
    )[0]


def dodge(number: int, count: int) -> float:
    return (number - (count - 1) / 2) * min(0.2, 0.7 / count)
