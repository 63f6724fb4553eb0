"""One reader per format. Each has `read(source, options)`, which returns None for a source in another format."""
