"""Ring attention, and the operators' rules for DTensor."""
