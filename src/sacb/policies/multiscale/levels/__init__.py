"""The model's terms, with a module for each kind."""
