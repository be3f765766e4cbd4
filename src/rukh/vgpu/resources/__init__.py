"""What the driver and the firmware both use: memory, events and the command processor."""
