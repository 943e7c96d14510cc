"""This module defines the limits, the types of field and the base that all messages share."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
)

from continual.data.names import MAX_NAME, has_control_character, printable
from continual.state import State

MAX_COUNT = 10**9
MAX_TASK = 10**5
MAX_NAMES = 100
SHARED = "shared"  # the key of the state that all of a request's clients get


def _require_printable(text: str) -> str:
    if has_control_character(text):
        raise ValueError("a name may hold no control character")
    return text


def _as_state(given: object) -> State:
    if isinstance(given, State):
        return given
    if isinstance(given, dict):
        return State(values=given)
    raise ValueError("a state's values must be a JSON object")


GroupName = Annotated[str, Field(max_length=MAX_NAME), AfterValidator(_require_printable)]
Name = Annotated[GroupName, Field(min_length=1)]
Names = Annotated[list[Name], Field(max_length=MAX_NAMES)]
Line = Annotated[str, Field(max_length=2000)]
Tally = Annotated[int, Field(ge=0, le=MAX_COUNT, strict=True)]
TaskNumber = Annotated[int, Field(ge=1, le=MAX_TASK, strict=True)]
Owner = Literal["shared", "personal"]  # whose model it is
# Only a state's values are in a message's JSON. Its arrays travel beside that; see `states`.
CarriedState = Annotated[State, PlainValidator(_as_state), PlainSerializer(lambda s: s.values)]


def as_names(texts: Sequence[str]) -> list[str]:
    """Return these texts cut down to what a field of the type `Names` can carry."""
    return [printable(text)[:MAX_NAME] or "(unnamed)" for text in texts[:MAX_NAMES]]


def own_key(client: str) -> str:
    """Return the key of the state that belongs to one client of a message."""
    return f"client:{client}"


class Model(BaseModel):
    """This is the base of all that travels. A field that is not declared is refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def states(self) -> dict[str, State]:
        """Return, by key, the states whose arrays travel beside this message's JSON."""
        return {}
