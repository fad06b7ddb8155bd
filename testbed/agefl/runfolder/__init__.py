"""A command's output folder: its lock, tables, summary and checkpoint."""
