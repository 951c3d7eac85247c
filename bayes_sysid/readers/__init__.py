"""From files and frames to tables, and from a table to the chosen columns."""
