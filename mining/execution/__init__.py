"""Where work runs: the engine interface, the local engine and progress."""
