"""One module for each protocol. Each is named after the extra that installs its library."""
