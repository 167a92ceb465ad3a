"""Opens a classification model that PaddleX or PaddleClas exported."""
