"""Render stored results as HTML, terminal output, LaTeX and CSV. Only `html` imports matplotlib."""
