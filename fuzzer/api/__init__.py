"""One function per verb, named as its file, and the steps that verbs share."""
