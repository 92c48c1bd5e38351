"""Everything that a fit decides by itself, on top of the plain trainer. Start at `auto.fit`."""
