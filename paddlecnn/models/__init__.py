"""The built-in networks, a file for each family. They are plugins like any other."""
