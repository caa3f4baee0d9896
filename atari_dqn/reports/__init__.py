"""Statistics and charts of many runs. Nothing here imports TensorFlow."""
