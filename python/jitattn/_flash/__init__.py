"""What the functions of FlashAttention 2 and 3 share."""
