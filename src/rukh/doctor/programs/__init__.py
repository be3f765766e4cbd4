"""The programs that the doctor runs on a virtual machine. Each says why it fails."""
