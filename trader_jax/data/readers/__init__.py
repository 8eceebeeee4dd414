"""Users' tables, from files and objects, and back to files."""
