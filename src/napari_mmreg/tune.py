VALUES: dict = {}


def P(name, default):  # type: ignore
    return VALUES.get(name, default)
