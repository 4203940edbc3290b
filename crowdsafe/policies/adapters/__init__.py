"""Adapters for users' callables, ONNX files and Stable-Baselines3 models."""
