"""Charts, and the views as SVG files."""
