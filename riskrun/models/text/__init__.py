"""The parts of models that read text."""
