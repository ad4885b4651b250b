"""A text encoder and a logistic regression, trained by federated learning with differential privacy."""
