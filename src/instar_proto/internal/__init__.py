"""What the adapters may use of the core beside its public modules. It is not for programs.

There is a module for each area, so that an adapter loads only what it needs.
"""
