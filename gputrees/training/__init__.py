"""From an encoded table to trees. Start with `grower.py`, then `bagging.py` or `boosting.py`."""
