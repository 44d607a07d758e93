"""Three implementations of one contract: `array` defines the results, `cpu` and `cuda` are fast."""
