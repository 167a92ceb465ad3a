"""Recipes, the loop that runs in a worker process, and the `train` call that oversees it."""
