"""Text as token ids. Words are hashed, so sites agree on ids without sharing a vocabulary."""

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
    vocabulary: Annotated[int, Field(ge=2, le=2**22)] = 16384  # words are hashed to this many ids
    # words kept from each text (word pieces, with an encoder)
    length: Annotated[int, Field(ge=1, le=4096)] = 48
    encoder: Encoder = None

    def encode_texts(self, texts: Sequence[str]) -> tuple[Spec, np.ndarray]:
        if self.encoder is not None:
            return embed_texts(self.encoder, texts, self.length)
        spec = Spec("tokens", (self.length,), vocabulary=self.vocabulary)
        return spec, token_ids(texts, self.vocabulary, self.length)


def token_ids(texts: Sequence[str], vocabulary: int, length: int) -> np.ndarray:
    """The first `length` words and marks of each text as ids from 1, padded with 0."""
    refuse_above(8 * len(texts) * length, MAX_ARRAY_BYTES, "bytes", "The text")
    ids = np.zeros((len(texts), length), dtype=np.int64)
    for row, text in zip(ids, texts, strict=True):
        plain = unicodedata.normalize("NFKC", text).casefold().translate(_PLAIN_MARKS) or text
        tokens = [match[0] for match in islice(_TOKEN.finditer(plain), length)]
        row[: len(tokens)] = [1 + zlib.crc32(word.encode()) % (vocabulary - 1) for word in tokens]
    return ids
