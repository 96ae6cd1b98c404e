"""Other frameworks, translated to tensors. Only these packages import them."""
