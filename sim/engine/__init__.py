"""The discrete-event simulation of devices and links. It knows steps, and no opcodes."""
