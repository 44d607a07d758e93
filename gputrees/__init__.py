"""Decision trees, forests and gradient boosting: the same model on GPU and CPU."""
