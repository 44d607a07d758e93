"""From a table's values to the bins and codes that engines read."""
