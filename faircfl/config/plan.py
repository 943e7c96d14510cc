"""A plan is a run that has been asked for, and has not yet begun."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from faircfl.config.schema import Config


@dataclass(frozen=True)
class RunPlan:
    """A run's plan is its configuration, with what composing it found out on the way.

    Attributes:
        config: every setting, with its value.
        overrides: the overrides as the user typed them, which the run folder records.
        notices: a line for each choice that a preset or the fitting to the data made.
        to_fit: the scenario's keys that nobody set, with their present values. They will follow
            the data when the run begins.
        signature: the user's signature of the code that the run names, once it has been signed.
        code: the digests of the plug-ins for which a sweep has chosen the run's folder, if it has.
        set_options: the method's options that the user has set, and not a default or a preset.
            A stored plan has none, since they were checked when it was made.
    """

    config: Config
    overrides: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    to_fit: dict[str, int] = field(default_factory=dict)
    signature: str = ""
    code: dict[str, str] | None = None
    set_options: frozenset[str] = frozenset()

    def with_settings(self, **settings: Any) -> Self:
        """Return this plan with new values for top-level keys. They are not validated."""
        return replace(self, config=self.config.model_copy(update=settings))
