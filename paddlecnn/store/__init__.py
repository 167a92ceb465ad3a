"""What is kept on disk: model directories, checkpoints and pretrained weights."""
