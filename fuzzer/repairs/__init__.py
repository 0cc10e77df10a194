"""Change a model until a campaign's findings are gone, and a fresh search makes no more."""
