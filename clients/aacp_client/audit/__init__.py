"""An auditor's tools: copy the log, check it offline, prove single entries, and witness it."""
