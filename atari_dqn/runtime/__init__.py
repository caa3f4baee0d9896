"""Import order, threads, files, signals and the errors that every layer may raise."""
