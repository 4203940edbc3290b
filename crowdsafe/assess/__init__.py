"""Assessment of policies: comparisons, sweeps, certification and counterexamples."""
