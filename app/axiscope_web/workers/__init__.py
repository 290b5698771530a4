"""The processes that read users' programs, and what they are asked."""
