"""The state of live objects as plain data, and back.

Unlike a pickle, a snapshot calls nothing that it names. It is restored into objects that were built
afresh from the scenario, and code (functions, classes) is taken from those, never from the file.
Whatever cannot be restored exactly raises `UnsavableError`, when it is saved or when it is loaded.
"""
