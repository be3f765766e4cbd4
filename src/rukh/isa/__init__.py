"""AMD GPU instructions: how they are encoded and what they mean."""
