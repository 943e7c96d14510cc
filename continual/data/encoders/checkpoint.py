"""This module finds the files of a pretrained model, and pins them.

`data.encoder` or `model.checkpoint` names it. Either option has the form NAME[@REVISION][:POOLING].

- NAME is a model's name on the Hugging Face hub, or a folder.
- REVISION is a commit hash, branch or tag on the hub, or the digest of a folder's files.
- POOLING says how a text's tokens become one vector. The default is what the model declares, or
  else the mean.

A run spells out the revision and any declared pooling when it begins. Resuming, predicting and
real sites then read the same option, so they use the same model or refuse.
"""

import hashlib
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from continual.data.encoders.pooling import MEAN, POOLINGS, declared_pooling, pooling_file
from faircfl.config.schema import Config, Plugin
from faircfl.config.sources import is_public, is_users_own
from faircfl.core.errors import UserError

ENCODER, BACKBONE = "data.encoder", "model.checkpoint"  # the options that name a pretrained model
EDGES = "edges"  # as `data.encoder`, the built-in edge features, which have no files
# The revision of a run that recorded none. It takes whatever files the name has, and the mean.
UNPINNED = "unpinned"

# No pickle and no code is among these.
_MODEL_FILES = ("*.json", "*.txt", "*.model", "*.safetensors")
_POOLING_FILES = ["config.json", "modules.json", "*_Pooling/config.json"]
_DIGEST_LENGTH = 16
_COMMIT_HASH = re.compile("[0-9a-f]{40}")
_MODE = f"(?:{'|'.join(POOLINGS)})"
_OPTION = re.compile(
    rf"(?P<name>.*?)(@(?P<revision>[^@:/\\]+))?(:(?P<pooling>{_MODE}(\+{_MODE})*))?", re.DOTALL
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint is the three parts of such an option, of which the last two may be missing."""

    name: str
    revision: str | None = None
    pooling: str | None = None

    @classmethod
    def parse(cls, encoder: str) -> Self:
        """Return the parts of the option. A folder that exists may have an @ in its own name."""
        match = _OPTION.fullmatch(encoder)
        if match is None or Path(encoder).expanduser().is_dir():
            return cls(encoder)
        return cls(match["name"], match["revision"], match["pooling"])

    def __str__(self) -> str:
        text = self.name
        if self.revision:
            text += f"@{self.revision}"
        if self.pooling:
            text += f":{self.pooling}"
        return text

    def pinned(self, option: str = ENCODER) -> Self:
        """Return this checkpoint with its exact revision, and with any pooling that it declares.

        This downloads no weights. `option` is the setting that named it, for messages.

        Raises:
            UserError: the files in a folder are not those of the revision that was asked for.
        """
        if self.revision == UNPINNED:
            return self
        folder = self._local_folder()
        if folder is not None:
            revision = _digest(folder, pooling_file(folder))
            if self.revision not in (None, revision):
                raise UserError(
                    f"The files of {option} have changed: {folder} has the digest {revision}, "
                    f"not {self.revision}. Put the files back, or start a new run."
                )
        elif self.pooling and _COMMIT_HASH.fullmatch(self.revision or ""):
            return self  # there is nothing to ask the hub
        else:
            folder = self._download(_POOLING_FILES)
            revision = folder.name  # the hub's cache names a snapshot by its commit
        return replace(self, revision=revision, pooling=self.pooling or declared_pooling(folder))

    def absolute(self) -> Self:
        """Return this checkpoint with a folder's full path, which any process can find."""
        folder = self._local_folder()
        return self if folder is None else replace(self, name=str(folder.resolve()))

    def identity(self) -> str:
        """Return the name of a pinned checkpoint in the cache and in the embeddings' columns.

        A folder goes by its content, so that sites may keep it in different places.
        """
        assert self.revision is not None
        folder = self._local_folder()
        if self.revision == UNPINNED:
            identity = self.name if folder is None else f"encoder-{_digest(folder)}"
        elif folder is None:
            identity = f"{self.name}@{self.revision[:_DIGEST_LENGTH]}"
        else:
            identity = f"encoder-{self.revision}"
        return identity if self.pooling in (None, MEAN) else f"{identity}:{self.pooling}"

    def folder(self) -> Path:
        """Return the folder of the model's files, which are downloaded if need be."""
        folder = self._local_folder() or self._download(list(_MODEL_FILES), ignored="*/*")
        if not any(folder.glob("*.safetensors")):
            raise FileNotFoundError("it has no .safetensors file")
        return folder

    def _local_folder(self) -> Path | None:
        """Return the folder that the name stands for, or None if it is a name on the hub."""
        folder = Path(self.name).expanduser()
        if folder.is_dir():
            return folder
        if folder.is_absolute() or self.name.startswith("."):
            raise FileNotFoundError("there is no such folder")
        return None

    def _download(self, wanted: list[str], ignored: str | None = None) -> Path:
        # If transformers loaded by name, it could ask a conversion service for safetensors.
        from huggingface_hub import snapshot_download

        revision = None if self.revision == UNPINNED else self.revision
        snapshot = snapshot_download(
            self.name, revision=revision, allow_patterns=wanted, ignore_patterns=ignored
        )
        return Path(snapshot)


def _digest(folder: Path, extra: Path | None = None) -> str:
    """Return a digest of the names and contents of a model's files, and of any `extra` file."""
    files = sorted(file for pattern in _MODEL_FILES for file in folder.glob(pattern))
    if extra is not None:
        files.append(extra)
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as opened:
            digest.update(file.name.encode() + hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()[:_DIGEST_LENGTH]


def with_pinned_encoder(config: Config, required: bool = True) -> Config:
    """Return a new run's configuration, with the revision and pooling of its encoder spelt out.

    Args:
        config: the configuration. It is returned as it is if it has no pretrained encoder.
        required: whether a model that this machine cannot find is an error. A server of real
            sites may do without it: each site then names its revision in the embeddings' columns,
            on which all sites must agree.
    """
    encoder, source = config.data.get("encoder"), config.data["_target_"]
    is_built_in = is_public(source) or is_users_own(source)  # a plug-in may mean anything by it
    if not is_built_in or not isinstance(encoder, str) or encoder == EDGES:
        return config
    try:
        with using_hugging_face(encoder, "the data"):
            checkpoint = Checkpoint.parse(encoder).pinned()
    except UserError as error:
        if required:
            raise
        logger.warning(
            "This machine cannot pin data.encoder=%s. A site with other files for it than the "
            "federation began with will be left out. (%s)",
            encoder,
            str(error).splitlines()[0],
        )
        return config
    return config.model_copy(update={"data": config.data | {"encoder": str(checkpoint.absolute())}})


def named_checkpoints(data: Plugin, model: Plugin) -> dict[str, str]:
    """Return, by option, the pretrained models that a run with this data and model would load.

    This imports nothing, so any model's `checkpoint` counts: it may be a subclass of `Pretrained`.
    """
    named = {ENCODER: data.get("encoder"), BACKBONE: model.get("checkpoint")}
    if named[ENCODER] == EDGES:
        del named[ENCODER]
    return {option: str(value) for option, value in named.items() if value is not None}


@contextmanager
def using_hugging_face(encoder: str, inputs: str, option: str = ENCODER) -> Iterator[None]:
    """Turn off the libraries' telemetry and chatter, and explain any failure inside the block.

    Args:
        encoder: the model, as the message should name it.
        inputs: what was to be encoded, such as "text".
        option: the setting that named the model.
    """
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        yield
    except UserError:
        raise
    except ImportError as error:
        raise UserError(
            f"{option} needs an optional extra: pip install 'faircfl[encoders]' ({error})"
        ) from error
    except Exception as error:
        raise UserError(
            f"Cannot encode {inputs} with {encoder}: {error}\nSet {option} to the hub name or "
            f"folder of a model for {inputs} that has safetensors weights and no code of its own."
        ) from error
