"""Which changes to a program or its flags would help."""
