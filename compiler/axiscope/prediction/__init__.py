"""What a plan costs on some hardware: time, memory, traffic and repeated work."""
