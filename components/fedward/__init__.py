"""Federated training of medical-imaging models on NVIDIA FLARE."""

import logging

logging.getLogger(__name__).addHandler(logging.NullHandler())
