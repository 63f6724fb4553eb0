"""The Ray engine, and the command line on top of both engines."""
