"""The snake_case layer that cuda-bindings has begun for the libraries with C names."""
