"""What opcodes mean: their families, custom-calls, async forms, collectives and the verifier."""
