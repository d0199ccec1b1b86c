from . import weights


def count(text):
    return len(text) * weights.WEIGHT
