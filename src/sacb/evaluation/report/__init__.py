"""An evaluation as a verdict, sentences, tables, files and a page."""
