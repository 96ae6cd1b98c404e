"""A recorded run: in this process, or in a child process that the command line watches."""
