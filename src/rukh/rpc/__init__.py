"""Calls from the processes of `rukh run`, and reverse calls back into them."""
