"""What a machine looks like: its cards' profiles, its topology and its sysfs tree. Nothing runs."""
