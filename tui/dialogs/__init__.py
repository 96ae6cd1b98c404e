"""What opens over the debugger: questions, the script's output, and help."""
