"""Built-in neural network policies."""
