"""Training for both STTR architectures."""
