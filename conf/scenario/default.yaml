kind: class  # class-, task- or domain-incremental
clients: 5
clients_per_round: 3
tasks: 5  # for each client
classes_per_task: 2
rounds_per_task: 10  # at a real site, the fewest rounds that a task lasts
rounds: null  # in all; null is tasks × rounds_per_task
order: own  # own: each client draws its classes; shared: one sequence; shuffled: its tasks reordered
classes: null  # use only this many of the data's classes
shift: auto  # what makes a new domain: rotate, permute or split
dirichlet: null  # concentration of the clients' shares of a class; null shares equally
deal_tests: true  # with dirichlet, validation and test rows follow those shares; false shares them whole
max_classes: null  # the model's capacity; null is what the data holds
away: 0.0  # chance that a simulated client is unreachable in a round
late: 0.0  # share of the simulated clients that join during the first half of the run
stagger: 0  # simulated clients change task up to this many rounds late
trace: null  # a CSV file of round, client and optionally task: who is reachable when
