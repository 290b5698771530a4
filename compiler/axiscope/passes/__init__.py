"""Passes from graph to graph. They know no front end."""
