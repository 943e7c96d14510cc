"""This package sees to it that no code runs merely because a run's or a sweep's folder names it.

`gate.admitted` stands between every stored configuration and the code that it names. It lets
through faircfl's own parts, what this user has signed on this machine, and what the user names now.

    signatures   the user's secret key, and what it signs
    new_runs     the signing of a run that the user has asked for
    user_code    the code that the user names with `--code`
    gate         the decision, and the refusal
"""
