"""The Textual debugger: one cursor, and one module for each view."""
