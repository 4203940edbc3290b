"""The Python function behind each subcommand of the command line."""
