"""A reference confirmation front-end."""
