"""A private site passes over the periods whose budget is used up, so that they block no other.

Such a period gets no number and no record. If the site later allows more, it is begun then, like
any period that comes late.
"""

from client_app.hosted import HostedClients
from client_app.protocol.requests import Progress
from continual.data.scenario.parts import period_of


def pass_over_used_up(clients: HostedClients, client: str, progress: Progress) -> list[str]:
    """Leave out the periods that a client would begin next and cannot pay for, and name them.

    A client that would have no task at all keeps them, and so declines to take part.
    """
    if not (clients.budget and progress.advance):
        return []
    used_up, count = list[str](), clients.task_count(client)
    for number in range(progress.task + 1, count + 1):
        task = clients.task(client, number)
        period = period_of(task)
        if period is None or not clients.budget.is_used_up(period, task):
            break
        used_up.append(period)
    if not used_up or len(used_up) == count:
        return []
    clients.leave_out(client, used_up)
    return used_up
