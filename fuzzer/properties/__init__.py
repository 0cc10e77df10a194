"""What is claimed of a model: the condition language and VNN-LIB, parsed to one formula type."""
