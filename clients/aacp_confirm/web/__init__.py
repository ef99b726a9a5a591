"""The HTTP side: the agents' API and the users' pages."""
