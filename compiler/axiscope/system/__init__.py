"""What every layer needs of the machine: its size, files, child processes, and numbers as people read them."""
