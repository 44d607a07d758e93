"""Saving and pickling an estimator."""


class Savable:
    pass
