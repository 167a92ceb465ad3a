"""From a reader's samples to batches: decoding, the cache, splits and augmentation."""
