"""Options, result types and errors: what the library, the client and the service agree on."""
