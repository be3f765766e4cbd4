"""What a card does with a queue: AQL packets, PM4 commands and SDMA packets."""
