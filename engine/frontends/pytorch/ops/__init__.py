"""ATen ops on tensors. Importing this package fills the table."""
