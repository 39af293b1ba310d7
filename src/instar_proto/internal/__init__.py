"""What the adapters may use of the core beside its public modules. It is not for programs.

Each module is the list of its imports. There is one for each area, so that an adapter loads only
what it needs.
"""
