"""Saving, loading and converting a policy directory."""
