"""This module holds the model for text."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from continual.data.types import Spec
from continual.models.base import Architecture
from continual.models.limits import require_buildable
from faircfl.config.fields import Count
from faircfl.core.errors import UserError

PADDING = 0
# Words that were never trained on keep their first vectors, so these must say next to nothing.
EMBEDDING_DEVIATION = 0.05
TEXTS_AT_ONCE = 128


class TextReader(nn.Module):
    """This network turns padded word numbers into the maximum of an LSTM's outputs over them."""

    def __init__(self, vocabulary: int, embedding: int, hidden: int) -> None:
        super().__init__()
        vectors = torch.randn(vocabulary, embedding) * EMBEDDING_DEVIATION
        self.embedding = nn.Embedding.from_pretrained(vectors, freeze=False, padding_idx=PADDING)
        self.lstm = nn.LSTM(embedding, hidden)

    def forward(self, tokens: Tensor) -> Tensor:
        lengths = (tokens != PADDING).sum(1).clamp(min=1)
        if torch.compiler.is_compiling():  # an exported graph's steps cannot depend on the data
            return self._read(tokens, lengths, tokens.shape[1])
        if len(tokens) <= TEXTS_AT_ONCE:
            return self._read(tokens, lengths)
        # Texts of like length go together, so that little time is spent on padding.
        order = lengths.argsort(stable=True)
        groups = [self._read(tokens[group], lengths[group]) for group in order.split(TEXTS_AT_ONCE)]
        return torch.cat(groups)[order.argsort()]

    def _read(self, tokens: Tensor, lengths: Tensor, longest: int | None = None) -> Tensor:
        """Return the texts' features, reading `longest` words, or as many as any text has."""
        if longest is None:
            longest = int(lengths.max())
        outputs, _ = self.lstm(self.embedding(tokens[:, :longest].T))
        past_end = torch.arange(longest, device=tokens.device)[:, None] >= lengths
        # Outputs lie in (-1, 1), so those past the end can never be the maximum.
        return (outputs - 2.0 * past_end[..., None]).amax(0)


@dataclass(frozen=True)
class Lstm(Architecture):
    """This model for text has word embeddings, one LSTM layer, and the maximum over its outputs.

    Attributes:
        embedding: the numbers that stand for each word. The embeddings are most of the model's
            bytes.
        hidden: the size of the LSTM's state, which is also the number of features.
    """

    embedding: Count = 8
    hidden: Count = 32

    def backbone(self, spec: Spec) -> tuple[nn.Module, int]:
        if spec.kind != "tokens":
            raise UserError(f"model=lstm takes word sequences, but this data's kind is {spec.kind}")
        gates = 4 * self.hidden * (self.embedding + self.hidden)
        options = "model.embedding, model.hidden or data.vocabulary"
        require_buildable(spec.vocabulary * self.embedding + gates, options)
        return TextReader(spec.vocabulary, self.embedding, self.hidden), self.hidden
