"""What a command leaves behind: its folder, tables, checkpoints and reports."""
