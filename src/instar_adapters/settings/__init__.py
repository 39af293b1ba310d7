"""Sections of `instar.toml` that only adapters read. They import no I/O library."""
