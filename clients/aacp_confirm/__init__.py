"""The reference confirmation front-end: it shows an action, collects the decision and has it signed."""
