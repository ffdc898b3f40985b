"""Kernels that send PyTorch's own attention calls to jitattn, and the switch that installs them."""
