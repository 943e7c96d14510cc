"""This module says in plain words whether joining the federation helps a site."""

from faircfl.core.wording import counted
from faircfl.report.wording import interval
from faircfl.site.comparison import ALONE, COMMONEST, Comparison, Gain
from fairness.metrics import PERCENT

NEGLIGIBLE = 0.02  # of accuracy; an interval within this of zero shows that little differs


def verdict(comparison: Comparison) -> list[str]:
    """Return the answer as one sentence, and then the sentences that it rests on."""
    rows, joined = comparison.rows, comparison.joined
    if joined is None:
        return ["This run has each site train alone, so it cannot show whether joining helps."]
    accuracy = f"The {joined} model gets {PERCENT.number(rows[joined].mean())}% of them right"
    held_out = f"The site has {counted(len(rows), 'test row')}."
    if ALONE not in comparison.models:
        answer = "Whether joining helps is unknown, because training alone failed here."
        return [answer, held_out, f"{accuracy}."]
    gain = Gain.of(rows, joined, ALONE)
    sentences = [
        _answer(gain),
        held_out,
        f"{accuracy}, and training alone {PERCENT.number(rows[ALONE].mean())}%.",
        f"The gain is {PERCENT.number(gain.value, True)} points, and may lie anywhere from "
        f"{interval(gain.low, gain.high, signed=True)}.",
    ]
    if rows[joined].sum() <= rows[COMMONEST].sum():
        constant = PERCENT.number(rows[COMMONEST].mean())
        sentences.append(f"Always giving the commonest label does as well or better: {constant}%.")
    return sentences


def _answer(gain: Gain) -> str:
    if gain.low > 0:
        return "Joining helps this site."
    if gain.high < 0:
        return "This site does better by training alone."
    if max(-gain.low, gain.high) < NEGLIGIBLE:
        return "Joining makes little difference to this site."
    return "This site has too few test rows to tell whether joining helps."
