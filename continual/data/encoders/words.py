"""This module turns texts into token ids.

Words are hashed, so sites agree on their ids without sharing a vocabulary.
"""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

import numpy as np
from pydantic import Field

from continual.data.encoders.embedding import Encoder, embed_texts
from continual.data.files import MAX_ARRAY_BYTES, refuse_above
from continual.data.types import Spec

# Chinese and Japanese put no spaces between words, so each of their characters is a token.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[^\W{_UNSPACED}]+|\S")
# Without apostrophes, "don't", "don’t" and "dont" are one word.
_PLAIN_MARKS = str.maketrans("“”„–—", '"""--', "'‘’")


@dataclass(frozen=True, kw_only=True)
class TextOptions:
    """These are the options of every reader of text.

    Attributes:
        vocabulary: the number of ids that words are hashed to. An encoder has its own.
        length: how many words of each text are kept, or word pieces with an encoder.
        encoder: a pretrained model whose embedding replaces each text, as a Hugging Face name or
            a folder. `@REVISION` and then `:POOLING` may follow.
    """

    vocabulary: Annotated[int, Field(ge=2, le=2**22)] = 16384
    length: Annotated[int, Field(ge=1, le=4096)] = 48
    encoder: Encoder = None

    def encode_texts(self, texts: Sequence[str]) -> tuple[Spec, np.ndarray]:
        """Return the form of one sample, and each text's token ids or else its embedding."""
        if self.encoder is not None:
            return embed_texts(self.encoder, texts, self.length)
        spec = Spec("tokens", (self.length,), vocabulary=self.vocabulary)
        return spec, token_ids(texts, self.vocabulary, self.length)


def token_ids(texts: Sequence[str], vocabulary: int, length: int) -> np.ndarray:
    """Return the ids, from 1, of each text's first `length` words and marks, padded with 0."""
    refuse_above(8 * len(texts) * length, MAX_ARRAY_BYTES, "bytes", "The text")
    ids = np.zeros((len(texts), length), dtype=np.int64)
    for row, text in zip(ids, texts, strict=True):
        plain = unicodedata.normalize("NFKC", text).casefold().translate(_PLAIN_MARKS)
        # A text of apostrophes alone is kept as it is, so that it has a token.
        tokens = [match[0] for match in islice(_TOKEN.finditer(plain or text), length)]
        row[: len(tokens)] = [1 + zlib.crc32(word.encode()) % (vocabulary - 1) for word in tokens]
    return ids
