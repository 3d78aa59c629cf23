"""Trained models: afterstate features, inference without torch, model files and Stable-Baselines3 zips."""
