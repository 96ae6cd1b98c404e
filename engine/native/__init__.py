"""The system's C compiler: building, caching and loading generated C."""
