"""Finds a language model's fastest degrees: bounds rule most out, short plans rank the rest, and whole ones decide."""
