"""`classify`: the rules, the history that they compare with, and a model as judge."""
