"""One module for each command. This file stays empty, so that a command imports only what it needs."""
