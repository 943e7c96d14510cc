"""This module frames the figures of one setting: their title, styles and legend."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from faircfl.report.links import names_left_behind
from faircfl.report.plots.canvas import Style, panels, variant_styles
from faircfl.report.study import Study
from faircfl.report.study.columns import COMPANIONS
from faircfl.report.study.left_behind import left_behind
from faircfl.report.study.variants import Variant, short_names
from fairness.scores import SCORES

MOST_LINES = 6  # more than these cannot be told apart in one panel
LEGEND_NOTE = (
    " The legend gives average accuracy and the worst client in percent, the longest wait in "
    "rounds, and the fair ones among the informative rounds of all seeds."
)


class Frame:
    """A frame makes empty figures of one setting, in all of which a variant has the same style.

    Attributes:
        study: the study.
        setting: the setting's name.
        styles: the style of each of its variants, in the order of the tables.
        few: those variants that share a panel of lines.
    """

    def __init__(self, study: Study, setting: str) -> None:
        self.study = study
        self.setting = setting
        variants = study.variants_in(setting)
        self.few = self.best(MOST_LINES)
        # The few come first, so that no two of them get the same colour.
        styles = variant_styles([*self.few, *(each for each in variants if each not in self.few)])
        self.styles = {variant: styles[variant] for variant in variants}

    def best(self, most: int) -> list[Variant]:
        """Return the best variants and the best one's baseline, in the order of the tables."""
        ranked = self.study.ranked(self.setting)
        first = dict.fromkeys([ranked[0], ranked[0].baseline or ranked[0], *ranked])
        chosen = list(first)[:most]
        return [variant for variant in self.study.variants_in(self.setting) if variant in chosen]

    def omitted(self, shown: Sequence[Variant]) -> str:
        """Return the end of a caption that says which variants are shown, unless all are."""
        if len(shown) == len(self.styles):
            return ""
        return f" Shown: {len(shown)} of {len(self.styles)} variants, the best and the baseline."

    def title(self, with_fair_rounds: Sequence[Variant] = ()) -> str:
        """Return the text over a figure. It names those left behind under these variants."""
        cases = left_behind([run for each in with_fair_rounds for run in self.study.runs_of(each)])
        behind = f"Left behind: {names_left_behind(cases, 3)}." if cases else ""
        return f"{self.setting}. {self.study.caveat(self.setting) or ''} {behind}"

    def panels(
        self,
        variants: Sequence[Variant],
        shape: tuple[int, int],
        height: float,
        with_lines: bool = True,
        with_fair_rounds: bool = False,
        share_x: bool = False,
    ) -> tuple[Figure, list[list[Axes]]]:
        """Make empty panels under the setting's name, over a legend.

        Args:
            variants: the variants that are to be drawn.
            shape: the number of rows and of columns.
            height, share_x: as in `panels`.
            with_lines: whether the legend shows lines, or markers only.
            with_fair_rounds: whether the figure is to show fair rounds. Its export must not be
                without their companions and counts, so the legend then gives those.
        """
        marks: Style = {} if with_lines else {"linestyle": ""}
        styles = [self.styles[variant] | marks for variant in variants]
        legend = list(zip(short_names(variants), styles, strict=True))
        table = []
        if with_fair_rounds:
            table = [["Acc.", "Worst", "Wait", "DAF", "DFF"], *map(self._legend_row, variants)]
        title = self.title(variants if with_fair_rounds else ())
        return panels(title, *shape, legend, height, table, share_x=share_x)

    def companions(self, variant: Variant) -> list[str]:
        """Return a variant's accuracy, worst client and longest wait as whole numbers."""
        study = self.study
        return [
            f"{study.metrics[name].scale * study.mean(variant, name):.0f}" for name in COMPANIONS
        ]

    def is_measured(self, share: str) -> bool:
        """Return whether any variant has an informative round behind a share of fair rounds."""
        return any(self.study.informative(variant, share).rounds for variant in self.styles)

    def _legend_row(self, variant: Variant) -> list[str]:
        row = self.companions(variant)
        for score in SCORES:
            fair = "–".join(map(str, dict.fromkeys(self.study.fair_bounds(variant, score))))
            row.append(f"{fair}/{self.study.informative(variant, score).rounds}")
        return row
