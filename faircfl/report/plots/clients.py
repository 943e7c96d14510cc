"""The figure beside the verdict: each client's accuracy, and its gain by joining."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from faircfl.report.groups import Group
from faircfl.report.plotting import MUTED, Plot, fitted, panels, render, text_width
from faircfl.report.run_view import shown_clients
from faircfl.report.study import Study

ROW_HEIGHT = 0.115
_ABOVE, _BELOW = "#0072b2", "#d55e00"
_WIDEST_NAME = 0.75


def clients_plot(study: Study, group: Group) -> Plot | None:
    """None if there is only one client."""
    everyone = study.client_table(group)
    if len(everyone) < 2:
        return None
    table = everyone.loc[shown_clients(everyone["accuracy"])]
    has_gain = bool(table["gain"].notna().any())
    names = [fitted(name, _WIDEST_NAME) for name in table.index]
    marks = {"linestyle": "", "marker": "o"}
    legend = [
        ("clearly lower", marks | {"color": _BELOW}),
        ("may be noise", marks | {"color": MUTED, "markerfacecolor": "white"}),
        ("clearly higher", marks | {"color": _ABOVE}),
    ]
    title = f"{group.setting}: {group.name}. {study.mark(group.setting) or ''}"
    height, left = max(0.6, ROW_HEIGHT * len(table)), max(map(text_width, names)) + 0.08
    figure, [row] = panels(title, 1, 1 + has_gain, legend, height, left=left)

    _draw(row[0], table, "accuracy", "lead", everyone["accuracy"].mean())
    row[0].set(title="Average accuracy (%)", xlabel="Line: the mean")
    row[0].set_yticks(range(len(table)), names)
    caption = "Bars are 95% intervals. Colour marks what is more than noise: against the others"
    if has_gain:
        _draw(row[1], table, "gain", "gain", 0)
        row[1].set(title="Gain by joining", xlabel="Points over alone")
        row[1].set_yticks(range(len(table)), [""] * len(table))
        caption += " on the left, and against training alone on the right"
    if len(table) < len(everyone):
        caption += f". Shown: the least accurate of {len(everyone):,} clients, then a sample"
    return render(figure, "clients", f"Each client under {group.name}", caption + ".")


def _draw(axes: Axes, table: pd.DataFrame, name: str, tested: str, reference: float) -> None:
    clear, places = table[f"{tested}_is_clear"].to_numpy(), np.arange(len(table))
    colours = np.where(clear, np.where(table[tested] > 0, _ABOVE, _BELOW), MUTED).tolist()
    value, low, high = (100 * table[name + end] for end in ("", "_low", "_high"))
    axes.axvline(100 * reference, color="#222222", linewidth=0.6)
    axes.hlines(places, low, high, colors=colours, linewidth=0.8)
    faces = np.where(clear, colours, "white").tolist()
    axes.scatter(value, places, s=11, c=faces, edgecolors=colours, linewidths=0.8, zorder=3)
    axes.set_ylim(len(table) - 0.4, -0.6)
