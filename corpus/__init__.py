"""What a campaign remembers: its entries, their novelty, and the store that keeps them."""
