"""The engine's side of the checks: what their native plug-ins need, and what they find."""
