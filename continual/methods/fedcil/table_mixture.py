"""This module makes a mixture's samples valid rows of a table, whose 0/1 inputs are 0 or 1."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from continual.data.schema.layout import Layout
from continual.methods.fedcil.exclusion import NUMERIC, exclusive_groups
from continual.methods.fedcil.mixture import BLUR, FEWEST_SAMPLES, Mixture, weighted_rows
from continual.state import Arrays, State

NEGLIGIBLE = 1e-5  # a smaller share of a component's rows is a rounding error
CLEAR_OF_BLUR = 2  # in deviations of the noise on a small class's mean


@dataclass(frozen=True)
class TableMixture(Mixture):
    """This mixture draws a row's 0/1 inputs first, and then its numbers to suit them.

    It has the same Gaussians as any mixture. Each group of inputs in turn gets at most one 1, with
    the Gaussian's means as the chances, given the groups before it. The numbers then come from the
    Gaussian, given all the groups.

    Attributes:
        groups: the number of each input's group, from `exclusive_groups`.
    """

    groups: np.ndarray

    @property
    def has_bounded_groups(self) -> bool:
        """This is whether the axes are short enough for 0/1 inputs, as `decode` requires."""
        return bool((np.abs(self.axes[:, :, self.groups != NUMERIC]) <= 1).all())

    def decode(
        self, components: np.ndarray, codes: Tensor, source: torch.Generator | None
    ) -> Tensor:
        """Return a row for each component and code, or without a `source` the Gaussian's point."""
        if source is None:
            return super().decode(components, codes, None)
        device, is_discrete = codes.device, self.groups != NUMERIC
        used = np.flatnonzero(is_discrete & (self.means > NEGLIGIBLE).any(0))
        groups = [used[self.groups[used] == group] for group in np.unique(self.groups[used])]
        draws = torch.rand((len(groups), len(codes)), generator=source, device=device)
        ones, centres, covariances = self._draw_groups(components, groups, draws.cpu().numpy())
        factors = np.linalg.cholesky(covariances).swapaxes(1, 2)
        suited = centres + _times(codes.cpu().numpy(), factors, components)
        rows = super().decode(components, torch.from_numpy(suited).to(device), source)
        return torch.where(
            torch.from_numpy(is_discrete).to(device), torch.from_numpy(ones).to(device), rows
        )

    def spreads(self, components: np.ndarray) -> np.ndarray:
        """Return the numbers' deviations, and 0 for the other inputs, so that none is corrected."""
        return np.where(self.groups == NUMERIC, super().spreads(components), np.float32(0))

    def _draw_groups(
        self, components: np.ndarray, groups: list[np.ndarray], draws: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draw the 0/1 inputs of a row for each of these components.

        Args:
            components: each row's component.
            groups: the positions of each group's inputs.
            draws: a uniform random number for each group and row.

        Returns:
            The rows, with 0 for their numbers. Then, given those inputs, the mean of each row's
            code, and the covariance of each component's codes.
        """
        count, rank, columns = self.axes.shape
        ones = np.zeros((len(components), columns), np.float32)
        # An input counts as blurred by one row's worth. Otherwise a category that only one row has
        # would bring that row's numbers with it.
        blurs = np.square(self.rests) + np.maximum(1 / self.counts, NEGLIGIBLE)[:, None]
        evidence = np.zeros((len(components), rank), np.float32)
        precisions = np.tile(np.eye(rank), (count, 1, 1))
        covariances: np.ndarray = precisions.copy()
        for inputs, draw in zip(groups, draws, strict=True):
            axes, shares = self.axes[:, :, inputs], self.means[:, inputs][components]
            expected = shares + _times(evidence, covariances @ axes, components)
            ones[:, inputs] = drawn = _at_most_one(expected, shares, draw)
            pulls = (axes / blurs[:, None, inputs]).swapaxes(1, 2)
            evidence += _times(drawn - shares, pulls, components)
            precisions += axes @ pulls
            covariances = np.linalg.inv(precisions)
        return ones, _times(evidence, covariances, components), covariances


def for_table(mixture: Mixture, layout: Layout, x: np.ndarray, y: np.ndarray) -> TableMixture:
    """Return the mixture that was fitted to these rows and classes, as one that makes valid rows.

    The rows of a class so small that it is blurred are not read, since the groups would reveal
    them. Such a class keeps an input that no larger one uses only if it stands clear of the blur.
    """
    groups = exclusive_groups(layout, x[np.bincount(y)[y] >= FEWEST_SAMPLES])
    is_blurred = mixture.counts < FEWEST_SAMPLES
    is_unused = ~mixture.means[~is_blurred].any(0)
    is_faint = mixture.means < CLEAR_OF_BLUR * BLUR / np.sqrt(mixture.counts)[:, None]
    is_noise = (groups != NUMERIC) & is_unused & is_faint
    cleared = replace(mixture, means=np.where(is_noise, np.float32(0), mixture.means))
    return TableMixture(**cleared.pack().arrays, groups=groups)


def unpack_mixture(arrays: Arrays) -> Mixture:
    """Return the mixture, of either kind, that has these arrays."""
    kind = TableMixture if "groups" in arrays else Mixture
    return kind.of(State(arrays))


def _at_most_one(expected: np.ndarray, shares: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return rows of one group's inputs, each with a single 1 or none.

    Args:
        expected: each input's chance, which may have strayed beyond 0 or 1.
        shares: its share of the component's rows. What none of them has is never drawn.
        draws: a uniform random number for each row.
    """
    chances = np.column_stack([expected, 1 - expected.sum(1)]).clip(0)
    is_possible = np.column_stack([shares, 1 - shares.sum(1)]) > NEGLIGIBLE
    ends = (chances * is_possible).cumsum(1)
    chosen = (ends <= draws[:, None] * ends[:, -1:]).sum(1)
    drawn: np.ndarray = chosen[:, None] == np.arange(expected.shape[1])
    return drawn.astype(np.float32)


def _times(vectors: np.ndarray, matrices: np.ndarray, components: np.ndarray) -> np.ndarray:
    """Return each vector times the matrix of its component."""
    left, right = (
        torch.from_numpy(np.ascontiguousarray(array, np.float32)) for array in (vectors, matrices)
    )
    return weighted_rows(right, torch.from_numpy(components), left).numpy()
