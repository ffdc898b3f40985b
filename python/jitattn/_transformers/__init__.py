"""Reads the masks, packed batches and paged caches of Hugging Face Transformers as options."""
