"""Parsing, validating and applying gin bindings, and the schedules that they define."""
