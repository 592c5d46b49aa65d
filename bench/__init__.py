"""The benchmark: `python -m bench`. docs/performance.md gives the method."""


class Broken(Exception):
    """The run cannot give honest figures: a program is missing, a call failed or an answer was wrong."""


def require(condition, fault):
    if not condition:
        raise Broken(fault)
