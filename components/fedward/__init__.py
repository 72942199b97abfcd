"""Federated training of medical-imaging models on NVIDIA FLARE."""
