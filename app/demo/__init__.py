"""`bumpless demo`: the real service, with simulated devices and an operator who call it over HTTP."""
