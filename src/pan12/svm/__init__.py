"""An RBF support vector machine on sparse binary vectors: the kernel, the solver and the trained model."""
