"""A Source's methods, one to a module. Each only consumes the driver's reports."""
