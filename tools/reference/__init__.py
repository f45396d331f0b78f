"""Generates docs/reference from the headers, the installed package and its command line."""
