"""The proof algorithms, which know nothing of campaigns."""
