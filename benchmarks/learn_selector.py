"""This benchmark trains the policy of `strategy=learnt` by REINFORCE, on toy crowds alone.

The policy plays each crowd several times, drawing its picks at random in proportion to their
worth. It then makes the picks of the plays that did better than the others more likely.
"""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

import faircfl
from benchmarks.toy_crowd import ToyCrowd
from fairness import Tracker
from strategies.selectors.learnt import policy_inputs
from strategies.selectors.needs import Needs
from strategies.selectors.planner import Planner

INPUTS, HIDDEN = 10, 8
CROWDS, PLAYS = 1000, 4
LEARNING_RATE = 0.03
UNSEEN_CROWDS = range(10**6, 10**6 + 40)


class Policy(torch.nn.Module):
    """This is the network of `faircfl.Learnt`. At first, all offers are worth the same to it."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        start = torch.randn(INPUTS, HIDDEN, generator=torch.Generator().manual_seed(seed))
        self.direct = torch.nn.Parameter(torch.zeros(INPUTS))
        self.to_hidden = torch.nn.Parameter(0.3 * start)
        self.from_hidden = torch.nn.Parameter(torch.zeros(HIDDEN))

    def forward(self, inputs: np.ndarray) -> torch.Tensor:
        x = torch.from_numpy(inputs).float()
        return x @ self.direct + torch.tanh(x @ self.to_hidden) @ self.from_hidden


@dataclass(frozen=True, kw_only=True)
class Player(Planner):
    """A player picks by a policy. If it explores, it keeps the log-probability of each pick."""

    policy: Policy
    explores: bool
    log_chances: list[torch.Tensor] = field(default_factory=list)
    _offers: list[tuple[torch.Tensor, np.ndarray]] = field(default_factory=list)

    def worth(self, needs: Needs, context: faircfl.SelectionContext) -> np.ndarray:
        logits = self.policy(policy_inputs(needs, context))
        self._offers.append((logits, needs.offer_candidate))
        # With this noise, the largest claim is a draw in proportion to the claims.
        noise = context.rng.gumbel(size=len(context.candidates))[needs.offer_candidate]
        return np.exp(logits.detach().double().numpy() + (noise if self.explores else 0))

    def select(self, context: faircfl.SelectionContext, state: dict[str, Any]) -> faircfl.Selection:
        self._offers.clear()
        picks, state = super().select(context, state)
        names = [candidate.name for candidate in context.candidates]
        places = [names.index(pick.client) for pick in picks]
        for turn, (logits, owners) in enumerate(self._offers):
            chosen = torch.from_numpy(owners == places[turn])
            left = torch.from_numpy(~np.isin(owners, places[:turn]))
            if chosen.any():
                self.log_chances.append(logits[chosen].logsumexp(0) - logits[left].logsumexp(0))
        return picks, state


def reward(history: Tracker) -> float:
    """Return the mean of a run's average accuracy, and its worst tenth at the end and over time."""
    audit = history.audit()
    names = ("average_accuracy", "worst_tenth_accuracy", "worst_tenth_over_time")
    return fmean(audit.figure(name) or 0.0 for name in names)


def train(crowds: int, seed: int = 0) -> Policy:
    """Return a policy that has taken one step of Adam on each of so many crowds."""
    policy, random = Policy(seed), np.random.default_rng(seed)
    optimiser = torch.optim.Adam(policy.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, crowds)
    for number in range(crowds):
        crowd = ToyCrowd.drawn(seed * crowds + number)
        players = [Player(policy=policy, explores=True) for _ in range(PLAYS)]
        rewards = torch.tensor([reward(crowd.play(player, random)) for player in players])
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-3)
        log_chances = torch.stack([torch.stack(player.log_chances).mean() for player in players])
        optimiser.zero_grad()
        (-advantages @ log_chances).backward()
        optimiser.step()
        schedule.step()
    return policy


def mean_reward(selector: faircfl.Selector, crowds: range = UNSEEN_CROWDS) -> float:
    """Return a selector's mean reward on crowds that no policy was trained on."""
    with torch.no_grad():
        plays = (ToyCrowd.drawn(n).play(selector, np.random.default_rng(n)) for n in crowds)
        return fmean(map(reward, plays))


def as_module(policy: Policy) -> str:
    """Return the text of `strategies/selectors/learnt_weights.py` for a policy."""
    lines = ['"""`python -m benchmarks learn-selector` wrote these weights of `Learnt`."""', ""]
    for name, weights in policy.named_parameters():
        lines.append(f"{name.upper()} = {weights.detach().double().numpy().round(3).tolist()}")
    return "\n".join(lines) + "\n"


def main(output: str) -> None:
    """Train a policy, compare it with other selectors, and write its weights into `output`."""
    torch.set_num_threads(1)
    policy = train(CROWDS)
    rivals = {
        "random": faircfl.Random(),
        "the policy before training": Player(policy=Policy(0), explores=False),
        "the policy": Player(policy=policy, explores=False),
        "worst_off": faircfl.WorstOff(),
    }
    print(f"Mean reward on {len(UNSEEN_CROWDS)} other toy crowds:")
    for name, selector in rivals.items():
        print(f"  {name:28}{100 * mean_reward(selector):5.1f}")
    Path(output).mkdir(parents=True, exist_ok=True)
    file = Path(output, "learnt_weights.py")
    file.write_text(as_module(policy))
    print(f"To use this policy, copy {file} to strategies/selectors/.")
