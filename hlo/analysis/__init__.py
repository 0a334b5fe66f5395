"""Facts about a module. Nothing here edits one."""
