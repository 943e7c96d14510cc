"""The timetable scores a period less often as it ages, and asks for no release twice."""

from collections import defaultdict

from support import config_of

from client_app.protocol.replies import Revision
from client_app.protocol.requests import Agreement
from continual.data.types import Scaling, Spec
from continual.privacy.score_shares import AT_AGE, FINAL, SHARES
from strategies.federation_state import FederationState, Member
from strategies.round import Round, RoundRecord
from strategies.score_timetable import Timetable
from strategies.scored_period import ScoredPeriod, Scoring


class Client:
    """It gets all that is due, and notes each period's rounds and purposes."""

    def __init__(self, rounds_per_task):
        self.config = config_of([f"scenario.rounds_per_task={rounds_per_task}"])
        agreement = Agreement(spec=Spec("vector", (1,)), scaling=Scaling(), capacity=1, known=[0])
        self.federation = FederationState(run="", agreement=agreement)
        self.member, self.round, self.asked = Member(scores={"test": {}}), 0, defaultdict(dict)

    def play_task(self, ends_run=False, is_new=True):
        if is_new:
            self.member.task, self.member.since = self.member.task + 1, self.round + 1
        for left in reversed(range(self.config.scenario.rounds_per_task)):
            self.round += 1
            round_ = Round(RoundRecord(self.round), closes_period=not left)
            round_.ends_run = ends_run and not left
            timetable = Timetable(self.config, self.federation, round_, False)
            for task, purposes in timetable.scorings(self.member, "test").items():
                new = ScoredPeriod(earlier_models=len(self.federation.models))
                period = self.member.scores["test"].setdefault(task, new)
                period.received += purposes
                period.scoring = Scoring(round=self.round, cells=[], score_noise=1, total_noise=1)
                self.asked[task][self.round] = purposes
        self.federation.models.append(self.round)


def test_a_service_scores_every_month_at_once_and_then_as_its_age_doubles():
    client = Client(rounds_per_task=1)
    for _ in range(140):
        client.play_task()
    assert [*client.asked[1]] == [1, 2, 3, 5, 9, 17, 33, 65, 129]
    for month in range(1, 141):
        assert AT_AGE[0] in client.asked[month][month]
        purposes = [purpose for each in client.asked[month].values() for purpose in each]
        assert len(set(purposes)) == len(purposes) and set(purposes) <= SHARES["test"].keys()


def test_a_long_task_has_four_scorings_and_the_last_model_scores_every_period():
    client = Client(rounds_per_task=30)
    for task in range(1, 5):
        client.play_task(ends_run=task == 4)
    assert [*client.asked[1]] == [1, 11, 21, 30, 31, 41, 51, 60, 90, 120]
    assert all(FINAL[0] in client.asked[task][120] for task in range(1, 5))


def test_a_period_ages_without_new_data_and_is_scored_anew_if_corrected_but_not_if_deleted():
    client = Client(rounds_per_task=1)
    for is_new in (True, True, False, False, False):
        client.play_task(is_new=is_new)
    assert [*client.asked[2]] == [2, 3, 4]
    client.member.revisions = [Revision(task=1, number=1, period="1", labels=["a"], samples=1)]
    client.member.gone = {2: "2"}
    client.play_task(is_new=False)
    assert AT_AGE[0] in client.asked[1][6] and 6 not in client.asked[2]
