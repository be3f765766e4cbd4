"""Runs waves on the CPU, as native code in two tiers."""
