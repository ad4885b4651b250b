"""`--preset tuned`: a pooled linear model on each message's embedding and hashed words."""
