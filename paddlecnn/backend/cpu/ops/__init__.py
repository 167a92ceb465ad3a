"""The tuned lowering's ops other than convolutions, each with its gradient."""
