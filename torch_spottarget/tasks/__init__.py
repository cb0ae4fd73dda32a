"""The estimators, their training loop and their saved runs."""
