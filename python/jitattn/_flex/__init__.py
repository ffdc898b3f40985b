"""What FlexAttention needs beyond jitattn's own modifiers."""
