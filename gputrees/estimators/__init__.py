"""scikit-learn's interface. These classes declare parameters, and leave the work to `fitting`."""
