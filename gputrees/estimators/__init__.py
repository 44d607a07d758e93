"""scikit-learn's interface. These classes check and translate, and hold no algorithm."""
