"""`rukh doctor`: tries what a run needs of the host, and each ROCm that is installed."""
