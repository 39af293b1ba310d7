"""Hooks and MCP tools for coding agents. A hook must start quickly, so this imports nothing."""
