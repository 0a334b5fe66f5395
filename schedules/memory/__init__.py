"""Which buffers instructions use, and how many bytes are live at each point of an order."""
