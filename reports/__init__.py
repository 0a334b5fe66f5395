"""The answer: terminal tables, plots, HTML, CSV and traces."""
