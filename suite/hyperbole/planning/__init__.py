"""From a selection to validated jobs."""
