"""`--preset tuned`: pooled evidence from words and word pairs, and a linear SVM on each speaker's profile."""
