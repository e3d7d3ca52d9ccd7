"""From a store's journal to a model: which rewards count, when they do, and who refits."""
