"""A short account of a fitted estimator."""


class Describable:
    pass
