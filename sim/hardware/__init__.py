"""Descriptions of chips and their links: the schema, the files and the presets."""
