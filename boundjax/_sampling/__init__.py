"""Posteriors over models: particles, samplers, Gaussians and averages."""
