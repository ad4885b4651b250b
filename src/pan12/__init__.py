"""The three-stage SVM system of Peersman et al. (2012), with its grooming-stage lexicon."""
