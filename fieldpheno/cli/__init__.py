"""One module per command. Each imports its library function on invocation, to keep `--help` fast."""
