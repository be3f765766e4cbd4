"""Runs waves on an NVIDIA GPU. Only `engine` and what it imports need the card's driver."""
