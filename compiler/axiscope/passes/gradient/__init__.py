"""Reverse-mode differentiation, read off index forms."""
