"""How long each instruction takes when nothing competes with it."""
