"""Each client's last evaluation, which stands as long as nothing that it depends on changes."""

from collections.abc import Hashable

from client_app.messages import Evaluation


class StandingEvaluations:
    """They only save messages: after a resume, each client evaluates again and says the same."""

    def __init__(self) -> None:
        self._model: Hashable = None
        self._asked: dict[str, Hashable] = {}
        self._answers: dict[str, Evaluation] = {}

    def use(self, model: Hashable) -> None:
        if model != self._model:
            self._model, self._asked, self._answers = model, {}, {}

    def get(self, client: str, situation: Hashable) -> Evaluation | None:
        """`situation` is all of the client's own that its answer depends on."""
        if self._asked.get(client) != situation:
            self._asked[client] = situation
            self._answers.pop(client, None)
        return self._answers.get(client)

    def keep(self, client: str, answer: Evaluation) -> None:
        """The answer for the situation that `get` was last told of."""
        self._answers[client] = answer
