"""One function per verb, named as its file."""
