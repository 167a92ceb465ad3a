"""Find, load and scaffold plugins. Finding one never imports it."""
