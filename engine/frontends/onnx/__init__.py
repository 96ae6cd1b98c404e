"""ONNX: a graph's nodes as tensor ops."""
