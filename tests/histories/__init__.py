"""A seeded differential test: one history is applied to a table that lancepack maintains and to one that nobody does.

`columns` and `values` draw the data, `draw` the history, `steps` applies it, `compare` judges it, and `replay` ties
them together. `python -m histories --help` says how to run it.
"""
