"""The ops of models that NumPy lacks, written on tensors. Every front end uses these."""
