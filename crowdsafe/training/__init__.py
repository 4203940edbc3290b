"""Training recipes, reinforcement learning algorithms and the training loop."""
