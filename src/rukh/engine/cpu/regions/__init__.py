"""Plans regions: which hot code is compiled together, and what it takes for granted."""
