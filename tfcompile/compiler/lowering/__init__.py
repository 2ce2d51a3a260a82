"""The parts of the pass `lower`."""
