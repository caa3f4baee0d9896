"""The training algorithms. Each has its gin config and owns its iteration."""
