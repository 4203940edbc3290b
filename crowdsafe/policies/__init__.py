"""Policies, and the loading of agents.

An *agent* is what the user names: a built-in name, a path, `file.py:name` or a Python object.
A *policy* is the object that maps observations to actions. `load_policy` converts one to the other.
"""
