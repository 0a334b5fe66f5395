"""The edits that more than one pass, or a pass and the backend estimate, are made of."""
