"""TF-Agents agents and their components: targets, value heads, losses and optimizers."""
