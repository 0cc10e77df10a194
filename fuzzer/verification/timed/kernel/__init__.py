"""The search, compiled once by Numba for all models.

Only `structs`, `layout` and `native` are imported by a check. The other modules are imported by
`build`, in a process of its own, and compile as they load.
"""
