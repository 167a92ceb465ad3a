"""All that touches Paddle: start-up, places, lowerings, optimisers and the predictor."""
