"""Builds a model from its config with Transformers, and generates under the hook."""
