"""The built-in readers, a file for each format. They use only `paddlecnn.plugin`."""
