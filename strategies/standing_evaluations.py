"""A client's last evaluation stands for as long as nothing that it depends on changes."""

from collections.abc import Hashable

from client_app.protocol.replies import Evaluation


class StandingEvaluations:
    """This cache only saves messages: after a resume, each client is asked and says the same."""

    def __init__(self) -> None:
        self._model: Hashable = None
        self._situations: dict[str, Hashable] = {}
        self._answers: dict[str, Evaluation] = {}

    def use_model(self, model: Hashable) -> None:
        """Forget all answers, unless they are of the model that this value identifies."""
        if model != self._model:
            self._model, self._situations, self._answers = model, {}, {}

    def get(self, client: str, situation: Hashable) -> Evaluation | None:
        """Return the client's last answer, unless its own `situation` has changed since."""
        if self._situations.get(client) != situation:
            self._situations[client] = situation
            self._answers.pop(client, None)
        return self._answers.get(client)

    def keep(self, client: str, answer: Evaluation) -> None:
        """Keep the client's answer, for the situation that `get` was last told of."""
        self._answers[client] = answer
