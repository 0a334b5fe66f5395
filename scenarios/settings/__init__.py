"""What a user can ask for, whether in a file, on the command line or from Python."""
