"""Policy gradient algorithms, which pair an objective with a policy update, and SPSA."""
