"""The zone search, compiled by Numba as one bytecode machine for all models.

Compiling for each model would cost seconds each time. Python enters through `entry`, and shares the
records of `layout` with the compiled code.
"""
