"""Registries, and the loading and isolation of user code.

- `registry`: named components that plug-ins can add to.
- `activation`: the plug-ins of one command, and their transfer to workers.
- `plugin`, `plugin_files`: importing one plug-in, and finding the files that it refers to.
- `environments`: the Gymnasium environments that users register.
- `user_code`: imports `file.py:name`. It is the entry point to the modules below.
- `module_scope`: a private import system for each user file.
- `module_overlays`: the private `sys`, `importlib` and builtins of that file's modules.
- `module_proxies`: lets libraries that import by name, such as `pickle`, find those modules.
- `monitoring`: converts user code's exceptions, and intercepts its `os.chdir` and file access.
- `dependencies`, `object_digest`: hashes that detect a changed policy when a run is resumed.

The active plug-ins, scope, monitor and import cache are context variables, one for each thread.
"""
