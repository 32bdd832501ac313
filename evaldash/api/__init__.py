"""The Python API: a function a command. Each resolves names and files, then calls the core."""
