"""What is done with a trained model: predict, evaluate, explain, export and serve."""
