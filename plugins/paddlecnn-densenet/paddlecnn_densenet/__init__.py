"""DenseNet and ShuffleNet for paddlecnn, written on its public builder."""
