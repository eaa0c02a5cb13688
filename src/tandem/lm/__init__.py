"""Language models: find, load, score and fine-tune."""
