"""From gin bindings to a finished run."""
