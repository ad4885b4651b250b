"""Active learning from reviewers' verdicts.

`lexical_ranker` and `embedding_ranker` each score conversations, and `reranker` orders a service's queue by
both. `candidate_models` trains the detection models that an admin may promote.
"""
