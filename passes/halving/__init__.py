"""--float16: weights and computation in half precision, where that is safe."""
