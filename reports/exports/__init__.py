"""Files for other programs: CSV, traces and profiles."""
