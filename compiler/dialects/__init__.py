"""What onnxc knows about the operators of each domain: schemas, shapes and traits."""
