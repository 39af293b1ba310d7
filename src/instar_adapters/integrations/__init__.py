"""Instar inside agent frameworks. Each module needs its framework; nothing else here does."""
