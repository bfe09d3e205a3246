"""Explanations: arrays in, tidy tables out. Users reach them through the model's methods."""
