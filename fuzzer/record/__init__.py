"""What a campaign stores about itself."""
